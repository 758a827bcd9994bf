"""An MDP on which dropping γ^t from the update leads to the worst policy."""

import numpy as np

from pg_envs.mdps.base import FiniteEnv, build_deterministic_mdp, create_start_distribution


class DiscountTrap(FiniteEnv):
    """Two choices that look alike. Ours, for the effect that Nota & Thomas (2020) render_text.

    In state 0, action 0 pays 1 and action 1 nothing. In state 1, which looks the same, action 1 pays 3 at
    once and action 0 pays 3 a step later. With p the probability of action 0,

        dJ/dp = 1 − 3γ(1 − γ),

    so action 0 is best at every γ. Without γ^t the expected update is 1 − 3(1 − γ) instead. At γ = 0.5,
    from any stochastic start, it ends at p = 0: the worst policy, discounted (1.5 against 1.75) or not
    (3 against 4).
    """

    def __init__(self, render_mode: str | None = None) -> None:
        mdp = build_deterministic_mdp(
            next_states=np.array([[1, 1], [2, 3], [3, 3], [3, 3]]),
            rewards=np.array([[1, 0], [0, 3], [3, 3], [0, 0]]),
            start=create_start_distribution(0, 4),
            terminal=[3],
            observations=np.array([0, 0, 1, 2]),
        )
        super().__init__(mdp, render_mode)
