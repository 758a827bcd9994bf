"""Policy gradient methods as Stable-Baselines3 algorithms."""

import pg_envs  # noqa: F401  (registers the environments)

# Lazy, so that `pg-agents --help` does not import torch.
lazy from pg_agents.algorithms.actor_critic import ActorCritic
lazy from pg_agents.algorithms.all_actions import AllActions
lazy from pg_agents.algorithms.cma_es import CMAES
lazy from pg_agents.algorithms.genetic_search import GeneticSearch
lazy from pg_agents.algorithms.gradient_bandit import GradientBandit
lazy from pg_agents.algorithms.grpo import GRPO
lazy from pg_agents.algorithms.hill_climbing import HillClimbing
lazy from pg_agents.algorithms.natural_gradient import NaturalPolicyGradient
lazy from pg_agents.algorithms.off_policy.ddpg import DDPG
lazy from pg_agents.algorithms.off_policy.dqn import DQN
lazy from pg_agents.algorithms.off_policy.sac import SAC
lazy from pg_agents.algorithms.off_policy.td3 import TD3
lazy from pg_agents.algorithms.on_policy.a2c import A2C
lazy from pg_agents.algorithms.on_policy.a3c import A3C
lazy from pg_agents.algorithms.on_policy.ppo import PPO
lazy from pg_agents.algorithms.on_policy.trpo import TRPO
lazy from pg_agents.algorithms.q_learning import QLearning
lazy from pg_agents.algorithms.reinforce import REINFORCE
lazy from pg_agents.algorithms.reinforce_baseline import REINFORCEBaseline
lazy from pg_agents.algorithms.ucb import UCB
lazy from pg_agents.experiments.comparison import compare
lazy from pg_agents.experiments.results import Results
lazy from pg_agents.policies.linear import LinearPolicy

__all__ = [
    "A2C",
    "A3C",
    "CMAES",
    "DDPG",
    "DQN",
    "GRPO",
    "PPO",
    "REINFORCE",
    "SAC",
    "TD3",
    "TRPO",
    "UCB",
    "ActorCritic",
    "AllActions",
    "GeneticSearch",
    "GradientBandit",
    "HillClimbing",
    "LinearPolicy",
    "NaturalPolicyGradient",
    "QLearning",
    "REINFORCEBaseline",
    "Results",
    "compare",
]
__version__ = "0.2.0"
