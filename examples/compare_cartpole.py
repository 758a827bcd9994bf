"""A policy gradient, a policy search and SB3's A2C and PPO on CartPole, each with its tuned settings."""

from pg_agents import compare

results = compare(
    ["reinforce-baseline", "cma-es", "a2c", "ppo"],
    "CartPole-v1",
    seeds=10,
    timesteps=100_000,
    out="runs/cartpole",
)
print(results)
print(results.improvement())
