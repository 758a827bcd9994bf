"""Gymnasium's Blackjack as `Dynamics`, with the same random draws in the same order."""

import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from pg_envs.classic_control.base import PortedDynamics
from pg_envs.compilable import Compilable

_OBSERVATION_SPACE = spaces.Tuple((spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)))
_SUITS, _FACES = "CDHS", "JQK"  # of the dealer's visible card. They are drawn only for rendering.
_MAX_HAND_SIZE = 22  # 21 aces and the card that busts


class Hand(Compilable):
    """Card values from 1 (an ace) to 10."""

    def __init__(self, cards: list[int]) -> None:
        self.cards = np.zeros(_MAX_HAND_SIZE, np.int64)
        self.clear()
        for card in cards:
            self.add(card)

    def clear(self) -> None:
        self.count, self.hard_total, self.has_ace = 0, 0, False

    def add(self, card: int) -> None:
        self.cards[self.count] = card
        self.count += 1
        self.hard_total += card
        self.has_ace |= card == 1

    def has_usable_ace(self) -> bool:
        return self.has_ace & (self.hard_total <= 11)

    def get_total(self) -> int:
        return self.hard_total + 10 * self.has_usable_ace()

    def is_natural(self) -> bool:
        return self.count == 2 and self.get_total() == 21


class BlackjackDynamics(PortedDynamics):
    """A port of `BlackjackEnv`. An observation is one row with the three indices of its Tuple."""

    ids = ("Blackjack-v1",)
    reset_draws = None

    def __init__(self, env: Any) -> None:
        super().__init__(env, _OBSERVATION_SPACE, spaces.Discrete(2))
        if not hasattr(env, "player"):
            raise ValueError("BlackjackEnv has not been reset")
        deck = sys.modules[type(env).__module__].deck
        if not {*deck, *env.player, *env.dealer} <= set(range(1, 11)):
            raise ValueError("BlackjackEnv has a card outside the range 1 to 10")
        if sum(env.player) > 21 or sum(env.dealer) > 21:
            raise ValueError("BlackjackEnv has a hand above 21, so it needs a reset")
        self.deck = np.array(deck, np.int64)
        self.natural_always_wins = bool(env.sab)
        self.natural_reward = 1.5 if env.natural and not env.sab else 1.0
        self.player, self.dealer = Hand(env.player), Hand(env.dealer)
        self.suit_index, self.face_index = -1, -1  # until the first compiled reset

    def write_to(self, env: Any) -> None:
        env.player, env.dealer = (hand.cards[: hand.count].tolist() for hand in (self.player, self.dealer))
        if self.suit_index >= 0:
            env.dealer_top_card_suit = _SUITS[self.suit_index]
            names = {1: "A", 10: _FACES[self.face_index]}
            env.dealer_top_card_value_str = names.get(env.dealer[0], str(env.dealer[0]))

    def reset(self, rng: np.random.Generator) -> None:
        self._deal(self.dealer, rng)
        self._deal(self.player, rng)
        self.suit_index = _draw_index(len(_SUITS), rng)
        if self.dealer.cards[0] == 10:
            self.face_index = _draw_index(len(_FACES), rng)

    def step(self, action: int, rng: np.random.Generator) -> tuple[float, bool]:
        player, dealer = self.player, self.dealer
        if action:
            self._hit(player, rng)
            return (-1.0, True) if player.hard_total > 21 else (0.0, False)
        while dealer.get_total() < 17:
            self._hit(dealer, rng)
        if dealer.hard_total > 21 or player.get_total() > dealer.get_total():
            return (self.natural_reward if player.is_natural() else 1.0), True
        if self.natural_always_wins and player.is_natural() and not dealer.is_natural():
            return 1.0, True
        return (0.0 if player.get_total() == dealer.get_total() else -1.0), True

    def observe(self, out: np.ndarray) -> None:
        out[0] = self.player.get_total()
        out[1] = self.dealer.cards[0]
        out[2] = self.player.has_usable_ace()

    def _deal(self, hand: Hand, rng: np.random.Generator) -> None:
        hand.clear()
        for _ in range(2):
            self._hit(hand, rng)

    def _hit(self, hand: Hand, rng: np.random.Generator) -> None:
        hand.add(self.deck[_draw_index(len(self.deck), rng)])


def _draw_index(size: int, rng: np.random.Generator) -> int:
    """The index that `rng.choice` draws."""
    return int(rng.integers(0, size))
