"""The JAX peers. `python jax_peers.py NAME` reads seeds, and prints the steps and seconds of each call.

It runs in the peers' own Python 3.14 environment, so it imports nothing of ours.
"""

import sys
import time

import jax
import jax.numpy as jnp


def create_corridor(runs=1000, steps=20_000, rate=2**-13):
    """REINFORCE with an update an episode, 1,000 seeds in lockstep. With γ = 1 a trace gives the same sum."""

    def step(carry, uniform):
        gap, state, elapsed, trace, gradient = carry
        p_right = jax.nn.sigmoid(gap)
        right = uniform < p_right
        state = jnp.maximum(state + jnp.where(right ^ (state == 1), 1, -1), 0)
        trace += right - p_right
        gradient -= trace
        elapsed += 1
        ended = (state == 3) | (elapsed == 1000)
        gap += jnp.where(ended, 2 * rate * gradient, 0)
        return (gap, *(jnp.where(ended, 0, part) for part in (state, elapsed, trace, gradient))), None

    def run_block(carry, key):
        return jax.lax.scan(step, carry, jax.random.uniform(key, (100, runs)))

    def train(key):
        zeros, counts = jnp.zeros(runs), jnp.zeros(runs, jnp.int32)
        return jax.lax.scan(
            run_block, (zeros, counts, counts, zeros, zeros), jax.random.split(key, steps // 100)
        )[0][0]

    return train, runs * steps


def create_testbed(problems=2000, pulls=1000, arms=10, rate=0.1):
    """The gradient bandit with its baseline on every problem at once, with the reward and optimal curves."""

    def train(key):
        means_key, choice_key, noise_key = jax.random.split(key, 3)
        means = jax.random.normal(means_key, (arms, problems))
        best = means.argmax(axis=0)

        def pull_arms(carry, samples):
            (preferences, mean_reward), (t, uniform, noise) = carry, samples
            pi = jax.nn.softmax(preferences, axis=0)
            arm = (jnp.cumsum(pi, axis=0)[:-1] <= uniform).sum(axis=0)
            chosen = jnp.arange(arms)[:, None] == arm
            reward = (means * chosen).sum(axis=0) + noise
            preferences += rate * (reward - jnp.where(t == 1, reward, mean_reward)) * (chosen - pi)
            return (preferences, mean_reward + (reward - mean_reward) / t), (
                reward.mean(),
                (arm == best).mean(),
            )

        shape = pulls, problems
        samples = (
            jnp.arange(1, pulls + 1),
            jax.random.uniform(choice_key, shape),
            jax.random.normal(noise_key, shape),
        )
        return jax.lax.scan(pull_arms, (jnp.zeros((arms, problems)), jnp.zeros(problems)), samples)[1]

    return train, problems * pulls


def create_pendulum(candidates=32, episodes=8, hidden=8, generations=40):
    """Population rollouts on gymnax's Pendulum, under vmap."""
    import gymnax  # here, so that other workloads do not pay for the import

    env, params = gymnax.make("Pendulum-v1")

    def run_episode(weights, key):
        first, bias, second = weights

        def step(carry, _):
            observation, state = carry
            action = jnp.tanh(observation @ first + bias) @ second
            observation, state, reward, _, _ = env.step_env(key, state, action, params)
            return (observation, state), reward

        return jax.lax.scan(step, env.reset_env(key, params), length=200)[1].sum()

    def run_generation(key):
        *keys, starts = jax.random.split(key, 4)
        shapes = (3, hidden), (hidden,), (hidden, 1)
        weights = [jax.random.normal(k, (candidates, *shape)) for k, shape in zip(keys, shapes, strict=True)]
        return jax.vmap(jax.vmap(run_episode, (None, 0)), (0, None))(
            weights, jax.random.split(starts, episodes)
        )

    def train(key):
        return jax.lax.map(run_generation, jax.random.split(key, generations))

    return train, generations * candidates * episodes * 200


def create_rejax_ppo(steps, **settings):
    """rejax's PPO on CartPole with 64x64 tanh networks, and no evaluation."""
    import rejax

    algorithm = rejax.PPO.create(
        env="CartPole-v1",
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        **settings,
    )
    return algorithm.replace(eval_callback=lambda *_: ()).train, steps


def create_cartpole():
    """One gradient step on each batch of 16 envs x 32 steps."""
    return create_rejax_ppo(2**19, num_envs=16, num_steps=32, num_epochs=1, num_minibatches=1)


def create_cartpole_ppo():
    """The defaults of SB3's PPO."""
    return create_rejax_ppo(
        2**16, num_envs=1, num_steps=2048, num_epochs=10, num_minibatches=32, ent_coef=0.0
    )


if __name__ == "__main__":
    train, steps = globals()[f"create_{sys.argv[1]}"]()
    compiled = jax.jit(train)
    for seed in sys.stdin:
        started = time.perf_counter()
        jax.block_until_ready(compiled(jax.random.PRNGKey(int(seed))))
        print(steps, time.perf_counter() - started, flush=True)
