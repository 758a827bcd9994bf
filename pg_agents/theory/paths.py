"""The sequence of policies during learning: by exact gradient ascent, or as a model trains."""

from dataclasses import dataclass

import numpy as np
lazy from stable_baselines3.common.base_class import BaseAlgorithm
lazy from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps

from pg_agents.theory.analysis import Analysis, analyze
from pg_agents.theory.arguments import EnvLike, ModelLike, resolve_mdp, validate_objective
from pg_agents.theory.exact.process import DiscountedMDP
from pg_agents.theory.memory import validate_matrix_size
from pg_agents.theory.policies.models import read_probabilities
from pg_envs import checks


@dataclass(frozen=True, eq=False)
class LearningPath:
    """Snapshots of a policy. The first is taken before any update.

    Attributes:
        steps: The number of exact updates, or a model's `num_timesteps`. Shape (points,).
        probabilities: Shape (points, observations, actions).
        values: The exact J. Shape (points,).
    """

    steps: np.ndarray
    probabilities: np.ndarray
    values: np.ndarray


def exact_ascent(
    model: ModelLike,
    env: EnvLike,
    gamma: float = 1.0,
    horizon: int | None = None,
    *,
    learning_rate: float,
    steps: int,
    natural: bool = False,
) -> LearningPath:
    """Iterate θ += α ∇J, or θ += α F⁺∇J if `natural`, from the parameters of `model`, which is not modified.

    One plain step is the expected update of one REINFORCE episode.
    The other arguments are those of `analyze`.
    """
    learning_rate = checks.validate_positive("learning_rate", learning_rate)
    steps = checks.validate_integer("steps", steps)
    natural = checks.validate_bool("natural", natural)
    analysis = analyze(model, env, gamma, horizon)
    validate_matrix_size("The path", steps + 1, analysis.probabilities.size, "Take fewer steps.")
    probabilities, values = [analysis.probabilities], [analysis.value]
    for step in range(steps):
        try:
            direction = analysis.flat_natural_gradient if natural else analysis.flat_gradient
            policy = analysis.policy.replace_parameters(
                analysis.policy.parameters + learning_rate * direction
            )
            analysis = Analysis(analysis.process, policy, analysis.horizon)
        except ValueError as error:
            if step == 0:
                raise
            raise ValueError(
                f"The ascent diverged at step {step}: lower {learning_rate=}. {error}"
            ) from error
        probabilities.append(analysis.probabilities)
        values.append(analysis.value)
    return LearningPath(np.arange(steps + 1), np.array(probabilities), np.array(values))


def learning_path(
    model: BaseAlgorithm,
    env: EnvLike,
    gamma: float = 1.0,
    horizon: int | None = None,
    *,
    timesteps: int,
    points: int = 100,
) -> LearningPath:
    """Train `model`, any SB3 algorithm, for `timesteps`, and analyze it on `env` about `points` times."""
    gamma, horizon = validate_objective(gamma, horizon)
    timesteps = checks.validate_integer("timesteps", timesteps, 1)
    points = checks.validate_integer("points", points, 1)
    mdp = resolve_mdp(env)
    snapshots: dict[int, np.ndarray] = {}

    def take_snapshot(step: int) -> bool:
        snapshots[step] = read_probabilities(model, mdp.policy_shape, mdp.action_masks)[0]
        return True

    take_snapshot(0)
    callback = ConvertCallback(lambda *_: take_snapshot(model.num_timesteps))
    model.learn(timesteps, callback=EveryNTimesteps(max(1, timesteps // points), callback))
    take_snapshot(model.num_timesteps)
    process = DiscountedMDP(mdp, gamma)
    values = [Analysis(process, probabilities, horizon).value for probabilities in snapshots.values()]
    return LearningPath(np.array(list(snapshots)), np.array(list(snapshots.values())), np.array(values))
