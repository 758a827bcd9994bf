"""Each rule against a float64 transcription of the book's pseudocode, on recorded transitions."""

import numpy as np
import pytest
from support import BANDIT, TransitionRecorder, create_vec_env, force_torch_mode

from pg_agents import REINFORCE, UCB, ActorCritic, AllActions, GradientBandit, QLearning, REINFORCEBaseline

# tests/engine/test_modes.py checks that compiled code makes the same updates.
pytestmark = pytest.mark.usefixtures("uncompiled")

ALPHA, ALPHA_W = 0.1, 0.2
STATES, ACTIONS = 3, 2


def softmax(preferences):
    return np.exp(preferences) / np.exp(preferences).sum()


def compute_score(theta, state, action):
    gradient = np.zeros_like(theta)
    gradient[state] = np.eye(theta.shape[1])[action] - softmax(theta[state])
    return gradient


def split_episodes(steps):
    running = {}
    for transition in (transition for step in steps for transition in step):
        running.setdefault(transition.env, []).append(transition)
        if transition.ended:
            yield running.pop(transition.env)


def split_batches(episodes, min_episodes, min_steps):
    batch = []
    for episode in episodes:
        batch.append(episode)
        if len(batch) >= min_episodes and sum(map(len, batch)) >= min_steps:
            yield batch
            batch = []


def compute_return(episode, t, gamma):
    return sum(gamma**k * step.reward for k, step in enumerate(episode[t:]))


def compute_gae(episode, t, gamma, gae_lambda, w):
    return sum(
        (gamma * gae_lambda) ** k
        * (step.reward + (0 if step.terminated else gamma * w[step.next_state]) - w[step.state])
        for k, step in enumerate(episode[t:])
    )


def replay_reinforce(
    steps,
    gamma,
    baseline=None,
    episodes_per_update=None,
    reward_to_go=True,
    discount_updates=True,
    steps_per_update=None,
    normalize_advantage=False,
    gae_lambda=1.0,
):
    theta, w, previous_returns = np.zeros((STATES, ACTIONS)), np.zeros(STATES), []
    is_summed = bool(episodes_per_update or steps_per_update)
    for batch in split_batches(split_episodes(steps), episodes_per_update or 1, steps_per_update or 0):
        initial_w = w.copy()
        batch_theta, batch_w = (theta.copy(), initial_w) if is_summed else (theta, w)
        initial_returns = [compute_return(episode, 0, gamma) for episode in batch]
        terms, advantages = [], []
        for i, episode in enumerate(batch):
            for t, step in enumerate(episode):
                delta = compute_return(episode, t if reward_to_go else 0, gamma)
                if gae_lambda < 1:
                    delta = compute_gae(episode, t, gamma, gae_lambda, initial_w) + initial_w[step.state]
                if baseline == "value":
                    delta -= batch_w[step.state]
                    w[step.state] += ALPHA_W * delta
                elif baseline == "mean":
                    delta -= np.mean(previous_returns or initial_returns[:1])
                elif baseline == "leave_one_out":
                    delta -= np.mean(np.delete(initial_returns, i))
                terms.append((step, gamma**t if reward_to_go and discount_updates else 1))
                advantages.append(delta)
            previous_returns.append(initial_returns[i])
        if normalize_advantage:
            advantages = (advantages - np.mean(advantages)) / (np.std(advantages, ddof=1) + 1e-8)
        for (step, discount), advantage in zip(terms, advantages, strict=True):
            theta += ALPHA * discount * advantage * compute_score(batch_theta, step.state, step.action)
    return theta, w


def replay_actor_critic(steps, gamma, trace_decay=0.0, average_reward=False, n_steps=None):
    theta, w, average = np.zeros((STATES, ACTIONS)), np.zeros(STATES), 0.0
    gamma, running = 1.0 if average_reward else gamma, {}
    for count, step in enumerate(steps):
        if count % (n_steps or 1) == 0:
            batch_theta, batch_w = (theta.copy(), w.copy()) if n_steps else (theta, w)
        for env, state, action, reward, next_state, terminated, ended in step:
            z_theta, z_w, discount = running.pop(env, (0, 0, 1))
            delta = reward - average + gamma * (0 if terminated else batch_w[next_state]) - batch_w[state]
            average += 0.01 * delta * average_reward
            z_w = gamma * trace_decay * z_w + np.eye(STATES)[state]
            z_theta = gamma * trace_decay * z_theta + discount * compute_score(batch_theta, state, action)
            w += ALPHA_W * delta * z_w
            theta += ALPHA * delta * z_theta
            if not ended:
                running[env] = z_theta, z_w, gamma * discount
    return theta, w


def replay_all_actions(steps, gamma, n_steps=None):
    theta, q, discounts = np.zeros((STATES, ACTIONS)), np.zeros((STATES, ACTIONS)), {}
    for count, step in enumerate(steps):
        if count % (n_steps or 1) == 0:
            batch_theta, batch_q = (theta.copy(), q.copy()) if n_steps else (theta, q)
        for env, state, action, reward, next_state, terminated, ended in step:
            expected = 0 if terminated else softmax(batch_theta[next_state]) @ batch_q[next_state]
            delta = reward + gamma * expected - batch_q[state, action]
            pi, discount = softmax(batch_theta[state]), discounts.get(env, 1)
            theta[state] += ALPHA * discount * (np.diag(pi) - np.outer(pi, pi)) @ batch_q[state]
            q[state, action] += ALPHA_W * delta
            discounts[env] = 1 if ended else gamma * discount
    return theta, q


def train_and_record(agent, mode, env, steps=60, **settings):
    model, recorder = agent("LinearPolicy", env, seed=3, **settings), TransitionRecorder()
    (force_torch_mode(model) if mode == "torch" else model).learn(steps * model.n_envs, recorder)
    assert model.execution.mode == mode
    return model, recorder.steps


def assert_weights(parameter, expected):
    np.testing.assert_allclose(parameter.detach().numpy().reshape(expected.shape), expected, atol=2e-5)


CASES = [
    (REINFORCE, replay_reinforce, {}),
    (REINFORCE, replay_reinforce, {"reward_to_go": False}),
    (REINFORCE, replay_reinforce, {"discount_updates": False}),
    (REINFORCE, replay_reinforce, {"episodes_per_update": 3}),
    (REINFORCEBaseline, replay_reinforce, {"baseline": "value"}),
    (REINFORCEBaseline, replay_reinforce, {"baseline": "value", "episodes_per_update": 3}),
    (REINFORCEBaseline, replay_reinforce, {"baseline": "mean"}),
    (REINFORCEBaseline, replay_reinforce, {"baseline": "leave_one_out", "episodes_per_update": 3}),
    (REINFORCE, replay_reinforce, {"steps_per_update": 9}),
    (REINFORCE, replay_reinforce, {"episodes_per_update": 3, "normalize_advantage": True}),
    (REINFORCEBaseline, replay_reinforce, {"baseline": "value", "gae_lambda": 0.0}),
    (
        REINFORCEBaseline,
        replay_reinforce,
        {"baseline": "value", "gae_lambda": 0.6, "steps_per_update": 7, "normalize_advantage": True},
    ),
    (
        REINFORCEBaseline,
        replay_reinforce,
        {"baseline": "mean", "steps_per_update": 5, "episodes_per_update": 2},
    ),
    (ActorCritic, replay_actor_critic, {}),
    (ActorCritic, replay_actor_critic, {"trace_decay": 0.7}),
    (ActorCritic, replay_actor_critic, {"trace_decay": 0.7, "average_reward": True}),
    (ActorCritic, replay_actor_critic, {"n_steps": 4}),
    (AllActions, replay_all_actions, {}),
    (AllActions, replay_all_actions, {"n_steps": 4}),
]


@pytest.mark.parametrize("mode", ["stepwise", "torch"])
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("gamma", [1.0, 0.8])
@pytest.mark.parametrize(("agent", "replay", "settings"), CASES)
def test_gradient_rules(agent, replay, settings, gamma, n_envs, mode):
    rates = {"learning_rate": ALPHA, "value_learning_rate": ALPHA_W}
    model, steps = train_and_record(
        agent, mode, create_vec_env(n_envs=n_envs), gamma=gamma, **rates, **settings
    )
    theta, w = replay(steps, gamma, **settings)
    assert abs(theta).max() > 0.01
    assert {step.terminated for each in steps for step in each if step.ended} == {True, False}
    assert_weights(model.policy.theta, theta)
    assert_weights(model.policy.w, w)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_batch_buffer_grows_without_losing_steps(n_envs):
    settings = {"gamma": 0.8, "steps_per_update": 500 * n_envs, "normalize_advantage": True}
    model, steps = train_and_record(
        REINFORCE, "stepwise", create_vec_env(n_envs=n_envs), 1100, learning_rate=ALPHA, **settings
    )
    assert model._n_updates == 2
    assert_weights(model.policy.theta, replay_reinforce(steps, **settings)[0])


@pytest.mark.parametrize("mode", ["stepwise", "torch"])
@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("rate", [0.3, "sample_average"])
def test_q_learning(rate, n_envs, mode):
    model, steps = train_and_record(
        QLearning, mode, create_vec_env(n_envs=n_envs), learning_rate=rate, gamma=0.8, initial_value=1.5
    )
    q, counts = np.full((STATES, ACTIONS), 1.5), np.zeros((STATES, ACTIONS))
    for _, state, action, reward, next_state, terminated, _ in (each for step in steps for each in step):
        counts[state, action] += 1
        target = reward + (0 if terminated else 0.8 * q[next_state].max())
        q[state, action] += (target - q[state, action]) * (0.3 if rate == 0.3 else 1 / counts[state, action])
    assert_weights(model.policy.theta, q)


@pytest.mark.parametrize("mode", ["stepwise", "torch"])
@pytest.mark.parametrize("baseline", [True, False])
def test_gradient_bandit(baseline, mode):
    model, steps = train_and_record(GradientBandit, mode, BANDIT, baseline=baseline)
    preferences, rewards = np.zeros(10), []
    for (pull,) in steps:
        mean_reward = np.mean(rewards or [pull.reward]) if baseline else 0
        preferences += 0.1 * (pull.reward - mean_reward) * (np.eye(10)[pull.action] - softmax(preferences))
        rewards.append(pull.reward)
    assert_weights(model.policy.theta, preferences)


@pytest.mark.parametrize("mode", ["stepwise", "torch"])
def test_ucb_tries_every_arm_then_maximizes_bound(mode):
    model, steps = train_and_record(UCB, mode, BANDIT, steps=200, c=1.5)
    sums, counts = np.zeros(10), np.zeros(10)
    for t, (pull,) in enumerate(steps, start=1):
        if t <= 10:
            assert counts[pull.action] == 0
        else:
            assert pull.action == np.argmax(sums / counts + 1.5 * np.sqrt(np.log(t) / counts))
        sums[pull.action] += pull.reward
        counts[pull.action] += 1
    assert_weights(model.policy.theta, sums / counts)
