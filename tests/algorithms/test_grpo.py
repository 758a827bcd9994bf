import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize
from support import (
    BANDIT,
    ScriptedEnv,
    TransitionRecorder,
    create_vec_env,
    force_torch_mode,
    get_weights,
    make_mdp,
)

from pg_agents import GRPO
from pg_agents.theory import analyze


def split_episodes(recorder, env):
    episodes = [[]]
    for step in recorder.steps:
        episodes[-1].append(step[env])
        if step[env].ended:
            episodes.append([])
    return episodes[:-1]


def replay_grpo(policy, groups, gamma, clip_range, n_epochs, kl_coef, ent_coef):
    """The objective by autograd. Returns whether any ratio was clipped."""
    reference, is_clipped = copy.deepcopy(policy), False
    for group in groups:
        returns = torch.tensor([sum(gamma**t * step.reward for t, step in enumerate(each)) for each in group])
        advantages = (returns - returns.mean()) / (returns.std() + 1e-8)
        advantages = advantages.repeat_interleave(torch.tensor([len(episode) for episode in group]))
        states = torch.tensor(np.array([step.state for episode in group for step in episode]))
        actions = torch.tensor(np.array([step.action for episode in group for step in episode]))
        with torch.no_grad():
            old, initial = (each.evaluate_actions(states, actions)[1] for each in (policy, reference))
        for _ in range(n_epochs):
            _, log_probs, entropy = policy.evaluate_actions(states, actions)
            ratio = (log_probs - old).exp()
            clipped = ratio.clamp(1 - clip_range, 1 + clip_range) * advantages
            is_clipped |= bool((clipped < ratio * advantages).any())
            kl = (initial - log_probs).exp() - (initial - log_probs) - 1
            objective = torch.min(ratio * advantages, clipped) - kl_coef * kl + ent_coef * entropy
            policy.optimizer.zero_grad()
            (-objective.mean()).backward()
            policy.optimizer.step()
    return is_clipped


@pytest.mark.parametrize("mode", ["stepwise", "torch"])
@pytest.mark.parametrize(
    ("policy", "make_env", "learning_rate"),
    [
        ("LinearPolicy", make_mdp, 0.5),
        ("MlpPolicy", lambda: gym.make("Pendulum-v1", max_episode_steps=70), 0.003),
    ],
)
def test_update_matches_autograd(policy, make_env, learning_rate, mode, uncompiled):
    settings = {"gamma": 0.9, "clip_range": 0.1, "n_epochs": 3, "kl_coef": 0.3, "ent_coef": 0.05}
    model, recorder = (
        GRPO(policy, make_env(), learning_rate, group_size=4, seed=0, **settings),
        TransitionRecorder(),
    )
    expected = copy.deepcopy(model.policy)
    (force_torch_mode(model) if mode == "torch" else model).learn(total_episodes=12, callback=recorder)
    assert model.execution.mode == mode
    episodes = split_episodes(recorder, 0)
    assert replay_grpo(expected, [episodes[i : i + 4] for i in (0, 4, 8)], **settings)
    np.testing.assert_allclose(get_weights(model), expected.parameters_to_vector(), atol=1e-4)


class RandomStartWrapper(gym.Wrapper):
    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return observation + self.np_random.integers(100) / 1e4, info


@pytest.mark.parametrize(
    "make_venv",
    [
        lambda: create_vec_env("CartPole-v1", 2),
        lambda: create_vec_env("ContextualBandit-v0", 2),
        lambda: create_vec_env(lambda: RandomStartWrapper(gym.make("CartPole-v1")), 2),
        lambda: VecNormalize(create_vec_env("CartPole-v1", 2), training=False),
        lambda: create_vec_env(
            "CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}
        ),
    ],
    ids=["control", "bandit", "wrapper", "vec-normalize", "subprocess"],
)
def test_episodes_of_group_share_initial_state(make_venv, uncompiled):
    venv, recorder = make_venv(), TransitionRecorder()
    model = GRPO("LinearPolicy", venv, group_size=3, seed=0).learn(50)  # leaves a group unfinished
    model.learn(total_episodes=15, callback=recorder)
    model.learn(total_episodes=15, callback=recorder, reset_num_timesteps=False)
    venv.close()
    starts = [episode[0].state.tobytes() for env in (0, 1) for episode in split_episodes(recorder, env)[:9]]
    assert [starts.index(start) for start in starts] == [i // 3 * 3 for i in range(18)]


def test_compiled_run_equals_stepwise_run():
    compiled, stepwise = (
        GRPO("MlpPolicy", create_vec_env("CartPole-v1", 2, stepwise=flag), seed=0).learn(3000)
        for flag in (False, True)
    )
    assert (compiled.execution.mode, stepwise.execution.mode) == ("compiled", "stepwise")
    assert compiled._n_updates > 8
    np.testing.assert_array_equal(get_weights(compiled), get_weights(stepwise))


def test_equal_returns_give_no_update(uncompiled):
    model = GRPO("MlpPolicy", ScriptedEnv(reward=lambda t, action: 0.1, length=3), ent_coef=0.1, seed=0)
    initial_weights = get_weights(model)
    np.testing.assert_array_equal(get_weights(model.learn(200)), initial_weights)


def test_kl_penalty_keeps_initial_policy_as_reference_after_load(uncompiled):
    def train(kl_coef):
        env = gym.make(BANDIT, means=[0.0, 1.0], noise=0.1)
        model = GRPO("LinearPolicy", env, kl_coef=kl_coef, n_epochs=1, seed=0)
        for _ in range(6):
            model.learn(400).save("model")
            model = GRPO.load("model", env)
        return model.action_probabilities(0)[1]

    assert 0.55 < train(4.0) < 0.7
    assert train(0.0) > 0.97


def test_changed_group_size_restarts_groups(uncompiled):
    model, recorder = (
        GRPO("LinearPolicy", "ContextualBandit-v0", group_size=4, seed=0).learn(6),
        TransitionRecorder(),
    )
    model.group_size = 2
    model.learn(6, recorder, reset_num_timesteps=False)
    starts = [step.state.tobytes() for (step,) in recorder.steps]
    assert [starts.index(start) for start in starts] == [0, 0, 2, 2, 4, 4]


def test_defaults_find_optimal_corridor_policy():
    runs = [
        GRPO("LinearPolicy", "ShortCorridor-v0", policy_kwargs={"initial_probs": [0.95, 0.05]}, seed=seed)
        for seed in range(20)
    ]
    assert (
        np.median([analyze(run.learn(50_000), "ShortCorridor-v0", gamma=1.0).value for run in runs]) > -12.5
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"group_size": 1},
        {"clip_range": 0},
        {"n_epochs": 0},
        {"kl_coef": -1},
        {"groups_per_update": 0},
        {"value_learning_rate": 0.1},
        {"discount_updates": True},
    ],
)
def test_invalid_argument_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GRPO("LinearPolicy", BANDIT, **settings)
