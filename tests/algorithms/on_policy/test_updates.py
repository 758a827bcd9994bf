"""A2C, PPO and TRPO against the installed SB3 and sb3-contrib: the same rollout gives the same update."""

import copy
import inspect

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from support import ScriptedEnv, force_torch_mode
from torch import nn

from pg_agents import A2C, PPO, TRPO, LinearPolicy

REFERENCES = {A2C: sb3.A2C, PPO: sb3.PPO, TRPO: sb3_contrib.TRPO}
VECTOR, CONTINUOUS = spaces.Box(-1, 1, (5,)), spaces.Box(-1, 1, (2,))
N_ENVS, N_STEPS = 3, 14


def create_env(observation_space, action_space):
    """The episodes of the first env terminate, and those of the others are truncated."""
    lengths = iter([4, 50, 50])

    def create_one():
        def compute_reward(t, action):
            return float(np.cos(np.sum(action) + t))

        return TimeLimit(ScriptedEnv(observation_space, action_space, compute_reward, next(lengths)), 6)

    return make_vec_env(create_one, N_ENVS, seed=0)


class Shadow(BaseCallback):
    """Has the reference model collect and train on the same transitions, in the same minibatch order."""

    def __init__(self, reference, monkeypatch):
        super().__init__()
        self.reference, self.monkeypatch = reference, monkeypatch
        self.episode_starts = np.ones(N_ENVS, bool)

    def _on_rollout_start(self):
        self.reference.rollout_buffer.reset()

    @torch.no_grad()
    def _on_step(self):
        policy, rewards = self.reference.policy, self.locals["rewards"].copy()
        observations, actions = self.model._last_obs, self.locals["actions"]
        values, log_probs, _ = policy.evaluate_actions(
            policy.obs_to_tensor(observations)[0], torch.tensor(actions)
        )
        for env, info in enumerate(self.locals["infos"]):
            if info.get("TimeLimit.truncated"):
                terminal = policy.obs_to_tensor(info["terminal_observation"])[0]
                rewards[env] += self.reference.gamma * policy.predict_values(terminal).item()
        self.reference.rollout_buffer.add(
            observations, actions, rewards, self.episode_starts, values, log_probs
        )
        self.episode_starts = self.locals["dones"].copy()
        return True

    def _on_rollout_end(self):
        reference, expected = self.reference, self.reference.rollout_buffer
        with torch.no_grad():
            last_values = reference.policy.predict_values(
                reference.policy.obs_to_tensor(self.locals["new_obs"])[0]
            )
        expected.compute_returns_and_advantage(last_values, self.episode_starts)
        for name in ("actions", "rewards", "episode_starts", "values", "log_probs", "advantages", "returns"):
            np.testing.assert_allclose(
                getattr(self.model.rollout_buffer, name), getattr(expected, name), atol=2e-4
            )
        np.testing.assert_equal(self.model.rollout_buffer.observations, expected.observations)

        rollout, rng = copy.deepcopy(self.model._rollout), copy.deepcopy(self.model._learner.rng)

        def draw_permutation(size):
            rollout.shuffle_indices(rng)
            steps, envs = np.divmod(rollout.indices, N_ENVS)
            order = envs * N_STEPS + steps  # SB3 flattens env by env
            if (factor := getattr(reference, "sub_sampling_factor", 1)) > 1 and not draw_permutation.calls:
                order[::factor] = order[: len(order[::factor])].copy()  # it takes every factor-th row
            draw_permutation.calls += 1
            return order

        draw_permutation.calls = 0
        self.monkeypatch.setattr(np.random, "permutation", draw_permutation)
        self.monkeypatch.setattr(torch, "randn_like", torch.zeros_like)  # TRPO's first guess at the step
        # SB3 lets the progress go negative in a rollout that overshoots the budget.
        reference._current_progress_remaining = max(
            0, 1 - self.num_timesteps / self.locals["total_timesteps"]
        )
        reference.train()


def assert_same_updates(agent, monkeypatch, observations, actions, options, policy="MlpPolicy", prepare=None):
    options = {"n_steps": N_STEPS, "seed": 0, "device": "cpu", "gamma": 0.9, **options}
    options["policy_kwargs"] = ({"net_arch": [20, 9]} if policy != LinearPolicy else {}) | options.get(
        "policy_kwargs", {}
    )
    if agent is not A2C:
        options.setdefault("batch_size", 17)
    model = agent(policy, create_env(observations, actions), **copy.deepcopy(options))
    reference = REFERENCES[agent](policy, create_env(observations, actions), **options)
    reference.policy.load_state_dict(model.policy.state_dict())
    reference.set_logger(Logger(None, []))
    start = model.policy.parameters_to_vector()
    (prepare or id)(model)
    model.learn(3 * N_ENVS * N_STEPS - 5, Shadow(reference, monkeypatch))

    expected = reference.policy.parameters_to_vector()
    assert abs(expected - start).max() > 1e-4
    # Conjugate gradients amplify rounding by the condition number of the Fisher matrix.
    tolerance = 2e-3 * abs(expected - start).max() if agent is TRPO else 2e-6
    np.testing.assert_allclose(model.policy.parameters_to_vector(), expected, atol=tolerance, rtol=0)
    assert model.num_timesteps == 3 * N_ENVS * N_STEPS
    for key, value in reference.logger.name_to_value.items():
        assert model.logger.name_to_value[key] == pytest.approx(value, rel=2e-3, abs=1e-4), key
    return model


def create_optimizer_options(optimizer_class, **settings):
    return {"policy_kwargs": {"optimizer_class": optimizer_class, "optimizer_kwargs": settings}}


def decay_linearly(progress):
    return 0.002 + 0.004 * progress


DISCRETE = spaces.Discrete(3)
PPO_OPTIONS = {"learning_rate": 0.003, "n_epochs": 3, "ent_coef": 0.05, "clip_range": 0.02}
CASES = {
    "a2c": (A2C, VECTOR, DISCRETE, {}),
    "a2c-options": (
        A2C,
        VECTOR,
        CONTINUOUS,
        {"normalize_advantage": True, "gae_lambda": 0.8, "ent_coef": 0.1},
    ),
    "a2c-adam": (A2C, spaces.Discrete(4), spaces.MultiBinary(3), {"use_rms_prop": False, "ent_coef": 0.1}),
    "a2c-schedule": (A2C, VECTOR, DISCRETE, {"learning_rate": decay_linearly, "max_grad_norm": 100.0}),
    "a2c-tf-like": (A2C, VECTOR, DISCRETE, create_optimizer_options(RMSpropTFLike, eps=1e-5, momentum=0.5)),
    "a2c-centered": (
        *(A2C, VECTOR, DISCRETE),
        create_optimizer_options(torch.optim.RMSprop, eps=1e-3, centered=True, weight_decay=0.1),
    ),
    "a2c-nesterov": (
        *(A2C, VECTOR, DISCRETE),
        create_optimizer_options(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    ),
    "a2c-adamw": (
        A2C,
        VECTOR,
        DISCRETE,
        create_optimizer_options(torch.optim.AdamW, eps=1e-5, weight_decay=0.5),
    ),
    "a2c-adam-decay": (
        A2C,
        VECTOR,
        DISCRETE,
        create_optimizer_options(torch.optim.Adam, eps=1e-5, weight_decay=0.1),
    ),
    "ppo": (PPO, VECTOR, DISCRETE, {}),
    "ppo-clipping": (PPO, VECTOR, CONTINUOUS, PPO_OPTIONS | {"clip_range_vf": 0.01}),
    "ppo-schedules": (
        *(PPO, spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 5])),
        PPO_OPTIONS
        | {"learning_rate": decay_linearly, "clip_range": decay_linearly, "normalize_advantage": False},
    ),
    "ppo-target-kl": (
        PPO,
        VECTOR,
        spaces.MultiBinary(2),
        PPO_OPTIONS | {"clip_range": 0.3, "target_kl": 1e-4},
    ),
    "ppo-gsde": (PPO, VECTOR, CONTINUOUS, PPO_OPTIONS | {"use_sde": True, "sde_sample_freq": 4}),
    "trpo": (TRPO, VECTOR, DISCRETE, {}),
    "trpo-box": (TRPO, VECTOR, CONTINUOUS, {"sub_sampling_factor": 2, "target_kl": 0.05}),
    "trpo-binary": (TRPO, VECTOR, spaces.MultiBinary(2), {"normalize_advantage": False}),
    "trpo-multi": (TRPO, VECTOR, spaces.MultiDiscrete([2, 3]), {"cg_max_steps": 3}),
}
pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")


@pytest.mark.parametrize("name", CASES)
def test_hand_derived_update_matches_reference(name, monkeypatch, uncompiled):
    agent, *case = CASES[name]
    assert assert_same_updates(agent, monkeypatch, *case).execution.mode == "stepwise"


@pytest.mark.parametrize("name", ["a2c-options", "ppo-gsde", "ppo-target-kl", "trpo"])
def test_compiled_update_matches_reference(name, monkeypatch):
    agent, *case = CASES[name]
    assert assert_same_updates(agent, monkeypatch, *case).execution.mode == "stepwise"


@pytest.mark.parametrize("name", ["a2c", "ppo-clipping", "ppo-target-kl", "ppo-gsde", "trpo-box"])
def test_torch_update_matches_reference(name, monkeypatch):
    agent, *case = CASES[name]
    assert assert_same_updates(agent, monkeypatch, *case, prepare=force_torch_mode).execution.mode == "torch"


@pytest.mark.parametrize("agent", [A2C, PPO])
@pytest.mark.parametrize(("observations", "actions"), [(spaces.Discrete(4), CONTINUOUS), (VECTOR, DISCRETE)])
def test_linear_policy_update_matches_reference(agent, observations, actions, monkeypatch, uncompiled):
    assert_same_updates(agent, monkeypatch, observations, actions, {"ent_coef": 0.1}, LinearPolicy)


def test_dict_observation_update_matches_reference(monkeypatch):
    observations = spaces.Dict({"position": VECTOR, "cell": spaces.Discrete(3)})
    assert_same_updates(PPO, monkeypatch, observations, DISCRETE, PPO_OPTIONS, "MultiInputPolicy")


def test_layer_norm_update_matches_reference(monkeypatch, uncompiled):
    def create_activation():
        return nn.Sequential(nn.LayerNorm(12), nn.ELU())

    options = {"policy_kwargs": {"net_arch": [12, 12], "activation_fn": create_activation}}
    assert assert_same_updates(A2C, monkeypatch, VECTOR, DISCRETE, options).execution.mode == "stepwise"


@pytest.mark.parametrize("agent", REFERENCES)
def test_arguments_and_defaults_match_reference(agent):
    def list_parameters(function):
        return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]

    assert list_parameters(agent) == list_parameters(REFERENCES[agent])
