"""Error messages for arguments of SB3's algorithms that the textbook agents do not have."""

from collections.abc import Iterable

from pg_envs import checks

_ROLLOUT_BUFFER = "There is no rollout buffer; A2C and PPO have one."
_PPO = "It is an argument of PPO."
_OFF_POLICY = "It is an argument of the off-policy agents (DQN, DDPG, TD3 and SAC)."
_EXPLORATION = "It is an argument of DQN. QLearning takes epsilon, a number or a schedule."
_OPTIMIZER = "Choose the optimizer with optimizer_class and optimizer_kwargs in policy_kwargs."
SB3_ARGUMENT_HINTS = {
    "vf_coef": "The critic has its own step size, value_learning_rate. A2C and PPO take vf_coef.",
    "n_steps": "REINFORCE batches by episodes_per_update or steps_per_update. ActorCritic takes n_steps.",
    "gae_lambda": "REINFORCEBaseline, A2C and PPO take it. ActorCritic's λ is trace_decay.",
    "normalize_advantage": "REINFORCE, REINFORCEBaseline, A2C and PPO take it.",
    "batch_size": "A batch is set by episodes_per_update or n_steps. PPO takes batch_size.",
    "sde_sample_freq": "With use_sde, the noise is resampled at every step. A2C and PPO take it.",
    **dict.fromkeys(["use_rms_prop", "rms_prop_eps"], _OPTIMIZER),
    **dict.fromkeys(["rollout_buffer_class", "rollout_buffer_kwargs"], _ROLLOUT_BUFFER),
    **dict.fromkeys(["n_epochs", "clip_range", "clip_range_vf", "target_kl"], _PPO),
    **dict.fromkeys(
        ["exploration_fraction", "exploration_initial_eps", "exploration_final_eps"], _EXPLORATION
    ),
    **dict.fromkeys(
        [
            "action_noise",
            "buffer_size",
            "gradient_steps",
            "learning_starts",
            "optimize_memory_usage",
            "policy_delay",
            "replay_buffer_class",
            "replay_buffer_kwargs",
            "target_entropy",
            "target_noise_clip",
            "target_policy_noise",
            "target_update_interval",
            "tau",
            "train_freq",
            "use_sde_at_warmup",
        ],
        _OFF_POLICY,
    ),
}


def suggest_alternative(name: str, valid_names: Iterable[str]) -> str:
    """A sentence, with a leading space, on what to use for the unknown argument `name`; or ""."""
    if name in SB3_ARGUMENT_HINTS:
        return f" {SB3_ARGUMENT_HINTS[name]}"
    return checks.format_suggestion(name, valid_names)
