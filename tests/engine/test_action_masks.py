"""A masked action has probability 0 in sampling, gradients, maxima and sums, for every agent and mode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor
from support import AGENTS, create_vec_env, force_torch_mode, get_weights

from pg_agents import A2C, PPO, REINFORCE, ActorCritic, AllActions, QLearning, REINFORCEBaseline
from pg_agents.policies.compiled.distributions import Categorical

PREPARE = pytest.mark.parametrize(
    "prepare", [lambda model: model, force_torch_mode], ids=["stepwise", "torch"]
)


class MaskedEnv(gym.Env):
    """Cycles through `masks`, shows only whether the step is odd, and fails on a masked action."""

    observation_space = spaces.Discrete(2)

    def __init__(self, masks=((1, 1, 0), (0, 1, 1), (0, 0, 1)), action_space=None, length=5):
        self.masks, self.length, self.t = np.array(masks, bool), length, 0
        self.action_space = action_space or spaces.Discrete(len(masks[0]))
        self.actions = []

    def action_masks(self):
        return self.masks[self.t % len(self.masks)]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        sizes = getattr(self.action_space, "nvec", np.full(np.size(action), 2))
        assert self.action_masks()[np.cumsum(sizes) - sizes + action].all()
        self.actions.append(action)
        self.t += 1
        return self.t % 2, float(np.sum(action) - 1), False, self.t == self.length, {}


@PREPARE
@pytest.mark.parametrize("agent", [*AGENTS, A2C, PPO])
def test_agents_take_only_allowed_actions(agent, prepare, tmp_path, uncompiled):
    env = MaskedEnv()
    model = prepare(
        agent("LinearPolicy", env, seed=0, **{"n_steps": 16, "batch_size": 8} if agent is PPO else {})
    )
    model.learn(48).save(tmp_path / "model")
    assert {int(action) for action in env.actions} == {0, 1, 2}
    assert np.isfinite(get_weights(model)).all()
    for each in (model, agent.load(tmp_path / "model")):
        for deterministic in (False, True):
            actions = each.predict([0, 1, 0], deterministic=deterministic, action_masks=np.eye(3))[0]
            assert actions.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("action_space", "masks"),
    [
        (spaces.Discrete(19), [np.arange(19) % 3 == 0, np.arange(19) < 4]),
        (spaces.MultiDiscrete([2, 3]), [[1, 1, 0, 1, 1], [0, 1, 1, 1, 0]]),
        (spaces.MultiBinary(3), [[1, 1, 0, 1, 1, 0], [1, 0, 1, 1, 1, 1]]),
    ],
    ids=["Discrete", "MultiDiscrete", "MultiBinary"],
)
def test_compiled_gradients_equal_autograd(action_space, masks):
    def create_model():
        env = MaskedEnv(masks, action_space)
        return REINFORCE("LinearPolicy", env, 0.05, ent_coef=0.3, seed=0)

    expected = get_weights(force_torch_mode(create_model()).learn(60))
    np.testing.assert_allclose(get_weights(create_model().learn(60)), expected, atol=1e-5)


@PREPARE
def test_update_is_that_of_softmax_over_allowed_actions(prepare, uncompiled):
    env = MaskedEnv([[1, 0, 0, 1]], length=1)
    model = prepare(REINFORCE("LinearPolicy", env, 1.0, ent_coef=0.5, seed=0)).learn(1)
    (action,) = env.actions
    expected = (action - 1) * (np.eye(4)[action] - [0.5, 0, 0, 0.5])  # the entropy is at its maximum
    np.testing.assert_allclose(model.policy.theta[0].detach(), expected, atol=1e-6)
    assert model.policy.theta[0, 1:3].tolist() == [0, 0]


@PREPARE
@pytest.mark.parametrize("length", [1, 5], ids=["truncated", "continuing"])
@pytest.mark.parametrize("wrap", [lambda env: env, VecMonitor], ids=["bare", "wrapped"])
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_targets_use_mask_of_next_state(prepare, length, wrap, uncompiled):
    def create_env():
        return wrap(create_vec_env(lambda: MaskedEnv([[0, 1, 0], [1, 0, 1]], length=length)))

    q_learning = prepare(QLearning("LinearPolicy", create_env(), 1.0, gamma=0.5))
    all_actions = prepare(AllActions("LinearPolicy", create_env(), value_learning_rate=1.0, gamma=0.5))
    for values in (q_learning.policy.theta, all_actions.policy.w):
        values.detach().numpy()[1] = [2, 100, 6]
    assert q_learning.learn(1).policy.theta[0, 1].item() == 0.5 * 6
    assert all_actions.learn(1).policy.w[0, 1].item() == 0.5 * (2 + 6) / 2


def test_probabilities_are_renormalized(uncompiled):
    model = REINFORCE("LinearPolicy", MaskedEnv(), policy_kwargs={"initial_probs": [0.1, 0.6, 0.3]}, seed=0)
    mask = [True, False, True]
    np.testing.assert_allclose(model.action_probabilities(0, mask), [0.25, 0, 0.75], rtol=1e-6)
    actions = model.predict(np.zeros(2000, int), action_masks=[mask] * 2000)[0]
    np.testing.assert_allclose(np.bincount(actions) / 2000, [0.25, 0, 0.75], atol=0.04)
    greedy = QLearning("LinearPolicy", MaskedEnv(), epsilon=0.2)
    greedy.policy.theta.detach().numpy()[0] = [1, 9, 2]
    np.testing.assert_allclose(greedy.action_probabilities(0, mask), [0.1, 0, 0.9], rtol=1e-6)


def test_rounding_never_selects_masked_last_action():
    class AlmostOne:
        def random(self):
            return 1 - 1e-12

    action = np.zeros(1, int)
    Categorical(3).sample(np.array([0.5, 0.4999999, 0], np.float32), action, AlmostOne())
    assert action[0] == 1


def test_subprocess_envs_give_same_run(uncompiled):
    env = create_vec_env(MaskedEnv, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    actual = get_weights(REINFORCEBaseline("MlpPolicy", env, seed=0).learn(40))
    env.close()
    expected = get_weights(REINFORCEBaseline("MlpPolicy", create_vec_env(MaskedEnv, 2), seed=0).learn(40))
    np.testing.assert_array_equal(actual, expected)


def test_saved_model_resumes_in_mid_episode(tmp_path, uncompiled):
    expected = get_weights(REINFORCE("LinearPolicy", MaskedEnv(), 0.1, seed=0).learn(20))
    model = REINFORCE("LinearPolicy", MaskedEnv(), 0.1, seed=0).learn(8)
    model.save(tmp_path / "model")
    loaded = REINFORCE.load(tmp_path / "model", model.env, force_reset=False)
    np.testing.assert_array_equal(get_weights(loaded.learn(12, reset_num_timesteps=False)), expected)


@pytest.mark.parametrize(
    ("mask", "message"),
    [([0, 0, 0], "at least one action"), ([1, 0], r"shape \(1, 3\)"), ([0.5, 1, 1], "booleans")],
)
def test_invalid_masks_are_rejected(mask, message, uncompiled):
    env = MaskedEnv()
    env.masks = np.array([mask])
    model = ActorCritic("LinearPolicy", env)
    with pytest.raises(ValueError, match=f"action_masks .*{message}"):
        model.predict(0, action_masks=mask)
    with pytest.raises(ValueError, match=f"action_masks .*{message}"):
        model.learn(5)
