"""Agents, envs and callbacks that several test modules use."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import pg_agents

CORRIDOR = "ShortCorridor-v0"
BANDIT = "GaussianBandit-v0"
GRADIENT_AGENTS = [pg_agents.REINFORCE, pg_agents.REINFORCEBaseline, pg_agents.ActorCritic]
SEARCHES = [pg_agents.HillClimbing, pg_agents.GeneticSearch, pg_agents.CMAES]
AGENTS = [
    *GRADIENT_AGENTS,
    pg_agents.AllActions,
    pg_agents.GradientBandit,
    pg_agents.QLearning,
    pg_agents.UCB,
    *SEARCHES,
]
# Every rule, with settings under which it keeps pending state between steps.
RULES = {
    "reinforce": (pg_agents.REINFORCE, {}),
    "value": (pg_agents.REINFORCEBaseline, {"episodes_per_update": 3}),
    "mean": (pg_agents.REINFORCEBaseline, {"baseline": "mean"}),
    "leave-one-out": (pg_agents.REINFORCEBaseline, {"baseline": "leave_one_out"}),
    "gae-batch": (
        pg_agents.REINFORCEBaseline,
        {"gae_lambda": 0.5, "steps_per_update": 30, "normalize_advantage": True},
    ),
    "natural-gradient": (pg_agents.NaturalPolicyGradient, {"episodes_per_update": 5, "damping": 0.1}),
    "grpo": (pg_agents.GRPO, {"group_size": 3}),
    "one-step": (pg_agents.ActorCritic, {"average_reward": True, "n_steps": 7}),
    "traces": (pg_agents.ActorCritic, {"trace_decay": 0.8}),
    "all-actions": (pg_agents.AllActions, {}),
    "q-learning": (pg_agents.QLearning, {"learning_rate": "sample_average"}),
    "ucb": (pg_agents.UCB, {}),
    "hill-climbing": (pg_agents.HillClimbing, {"population_size": 3}),
    "genetic": (pg_agents.GeneticSearch, {"population_size": 8, "episodes_per_candidate": 1}),
    "cma-es": (pg_agents.CMAES, {"population_size": 6, "episodes_per_candidate": 1}),
}


class UnknownWrapper(gym.Wrapper):
    """An identity wrapper that has no compiled implementation, so it selects stepwise mode."""


def make_mdp(**kwargs):
    """Four states, of which the last is terminal; two share an observation. Some episodes are truncated."""
    rng = np.random.default_rng(0)
    return gym.make(
        "TabularMDP-v0",
        transitions=rng.dirichlet(np.ones(4), (4, 2)),
        rewards=rng.normal(size=(4, 2, 4)),
        start=[0.5, 0.3, 0.2, 0.0],
        terminal=[3],
        observations=[0, 1, 1, 2],
        max_episode_steps=6,
        **kwargs,
    )


def create_vec_env(make=make_mdp, n_envs=1, stepwise=False, **kwargs):
    return make_vec_env(make, n_envs, wrapper_class=UnknownWrapper if stepwise else None, **kwargs)


def force_torch_mode(model):
    """Add a no-op hook, which only torch mode supports."""
    model.policy.register_forward_hook(lambda *_: None)
    return model


def get_weights(model):
    return model.policy.parameters_to_vector()


def compute_corridor_value(model):
    right = model.action_probabilities(0)[1]
    return -2 * (2 - right) / (right * (1 - right))


def compute_mean_return(model, env_id, episodes):
    """The mean return of sampled actions in Gymnasium's own env."""
    env, total = gym.make(env_id), 0.0
    for episode in range(episodes):
        observation, ended = env.reset(seed=10_000 + episode)[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation)[0])
            total, ended = total + reward, terminated or truncated
    return total / episodes


class Transition(NamedTuple):
    env: int
    state: np.ndarray
    action: np.ndarray
    reward: float
    next_state: np.ndarray
    terminated: bool
    ended: bool


class TransitionRecorder(BaseCallback):
    """`steps` has, for each vector step, the transition of each env."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def _on_step(self):
        variables, step = self.locals, []
        for env, info in enumerate(variables["infos"]):
            ended = bool(variables["dones"][env])
            next_state = info["terminal_observation"] if ended else variables["new_obs"][env]
            terminated = ended and not info["TimeLimit.truncated"]
            state, reward = self.model._last_obs[env], float(variables["rewards"][env])
            step.append(
                Transition(env, state, variables["actions"][env], reward, next_state, terminated, ended)
            )
        self.steps.append(step)
        return True


class CallAtStep(BaseCallback):
    """Calls `function(model)` at one step, and stops training if that returns False."""

    def __init__(self, step, function):
        super().__init__()
        self.step, self.function = step, function

    def _on_step(self):
        return self.n_calls != self.step or self.function(self.model) is not False


class ScriptedEnv(gym.Env):
    """Random observations of any space, and `reward(t, action)`, for `length` steps."""

    def __init__(self, observation_space=None, action_space=None, reward=None, length=5):
        self.observation_space = copy.deepcopy(observation_space or spaces.Discrete(1))
        self.action_space = action_space or spaces.Discrete(2)
        self.reward = reward or (lambda t, action: float(np.sum(action)) - 0.5)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return (
            self.observation_space.sample(),
            self.reward(self.t - 1, action),
            self.t == self.length,
            False,
            {},
        )
