"""REINFORCE beside A2C and PPO on the short corridor, all from one poor policy."""

from functools import partial

import stable_baselines3 as sb3

from pg_agents import A2C, PPO, REINFORCE, LinearPolicy, REINFORCEBaseline, compare

# The uniform policy already has the return −12, and the optimum is −11.66, so start from a worse one.
start = {"gamma": 1.0, "policy_kwargs": {"initial_probs": [0.95, 0.05]}}

results = compare(
    {
        "REINFORCE": partial(REINFORCE, LinearPolicy, learning_rate=2**-13, **start),
        "REINFORCE with baseline": partial(
            REINFORCEBaseline, LinearPolicy, learning_rate=2**-9, value_learning_rate=2**-6, **start
        ),
        "pg-a2c": partial(A2C, LinearPolicy, learning_rate=0.003, **start),
        "pg-ppo": partial(PPO, LinearPolicy, learning_rate=0.003, n_steps=512, **start),
        "ppo": partial(sb3.PPO, LinearPolicy, learning_rate=0.003, n_steps=512, **start),
    },
    "ShortCorridor-v0",
    seeds=10,
    timesteps=10_240,
    out="runs/corridor",
)
print(results)
