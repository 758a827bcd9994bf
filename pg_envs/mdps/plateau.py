"""Two states on which the plain gradient stalls and the natural gradient does not."""

import numpy as np

from pg_envs.mdps.base import FiniteEnv, build_deterministic_mdp, create_start_distribution


class Plateau(FiniteEnv):
    """Action a goes to state a. Staying pays 1 in state 0 and 2 in state 1; moving pays nothing.

    Ours, for the effect that Kakade (2001) describes. It starts in state 0 and never terminates.

    Take γ = 0.9, action 0 with probability 0.9 in both states, and exact steps of size 0.1. The plain
    gradient learns to stay in state 0, which hides state 1, and is still worth 10 after 20,000 steps.
    The natural gradient passes 17 within 40 steps, on its way to the best value, 18.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        mdp = build_deterministic_mdp(
            next_states=np.array([[0, 1], [0, 1]]),
            rewards=np.array([[1, 0], [0, 2]]),
            start=create_start_distribution(0, 2),
            terminal=[],
        )
        super().__init__(mdp, render_mode)
