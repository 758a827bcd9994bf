"""The buffer of one env's current episode, and the base of rules that learn when an episode ends."""

import numpy as np

from pg_agents.engine.rule import Rule
from pg_agents.policies.compiled.kernels import copy_elements
from pg_agents.policies.protocols import Actor, Critic
from pg_agents.policies.row_codecs import RowCodec
from pg_agents.policies.state import State, Stateful, load_array
from pg_envs.compilable import ConstantInt

MAX_STEPS = 10_000_000
MAX_BYTES = 4 * 2**30
_INITIAL_CAPACITY = 64
_PREFETCH_STEPS = 64
_SAVED_ARRAYS = ("states", "actions", "rewards")


class Episode(Stateful):
    """S_t, A_t and R_(t+1) for t below `length`, and the returns G_t once they are computed.

    If the episode was `truncated` by a time limit, `states[length]` is its terminal observation.
    """

    def __init__(
        self, observation_codec: RowCodec, action_codec: RowCodec, capacity: int = _INITIAL_CAPACITY
    ) -> None:
        self.observation_codec = observation_codec
        self.action_codec = action_codec
        self.length = 0
        self.truncated = False
        self._allocate(capacity)

    def append(self, state: np.ndarray, action: np.ndarray, reward: float) -> None:
        copy_elements(self.states[self.length], state, 0, self.observation_codec.width)
        copy_elements(self.actions[self.length], action, 0, self.action_codec.width)
        self.rewards[self.length] = reward
        self.length += 1

    def mark_end(self, terminal_state: np.ndarray, truncated: bool) -> None:
        self.truncated = truncated
        if truncated:
            copy_elements(self.states[self.length], terminal_state, 0, self.observation_codec.width)

    def is_full(self) -> bool:
        return self.length == len(self.rewards)

    def compute_returns(self, gamma: float, reward_to_go: bool) -> None:
        """G_t = R_(t+1) + γ G_(t+1). Without `reward_to_go`, every step is given G_0."""
        # Each sum depends on the previous one, and a literal 1 removes the multiplication from that chain.
        initial_return = self.discount_rewards(1.0) if gamma == 1 else self.discount_rewards(gamma)
        if not reward_to_go:
            for t in range(self.length):
                self.returns[t] = initial_return

    def discount_rewards(self, gamma: float) -> float:
        """Write each G_t into `returns`, and return G_0."""
        next_return = 0.0
        for t in range(self.length - 1, -1, -1):
            next_return = self.returns[t] = self.rewards[t] + gamma * next_return
        return next_return

    def get_max_length(self) -> int:
        """The most steps that a buffer of such rows may hold."""
        return min(MAX_STEPS, MAX_BYTES // (self.states[0].nbytes + self.actions[0].nbytes + 16))

    def grow(self) -> None:
        if self.length >= (max_length := self.get_max_length()):
            raise RuntimeError(
                f"An episode has run for {self.length:,} steps, the most that this agent can store: it "
                "learns only when an episode ends. Wrap the env in TimeLimit, or use ActorCritic."
            )
        steps = self.get_state(episodic=True)
        self._allocate(min(4 * self.length, max_length))
        self._load_steps(steps)

    def get_state(self, episodic: bool) -> State:
        names = _SAVED_ARRAYS if episodic and self.length else ()
        return {name: getattr(self, name)[: self.length].copy() for name in names}

    def set_state(self, state: State) -> None:
        self.length = state["rewards"].size if "rewards" in state else 0
        self._allocate(self.length + _INITIAL_CAPACITY)
        self._load_steps(state)
        self.validate_rows(self.states[: self.length], self.actions[: self.length])

    def validate_rows(self, states: np.ndarray, actions: np.ndarray) -> None:
        """Compiled code uses loaded rows as indices, without bounds checks."""
        if not (self.observation_codec.are_valid(states) and self.action_codec.are_valid(actions)):
            raise ValueError("a saved episode has an observation or an action outside its space")

    def _allocate(self, capacity: int) -> None:
        self.states = self.observation_codec.allocate(capacity + 1)
        self.actions = self.action_codec.allocate(capacity)
        self.rewards = np.zeros(capacity)
        self.returns = np.zeros(capacity)

    def _load_steps(self, steps: State) -> None:
        for name in _SAVED_ARRAYS:
            load_array(getattr(self, name)[: self.length], steps, name)


class EpisodeRule(Rule):
    """A rule that stores each env's episode, and calls `learn_from_episode` when it ends."""

    def __init__(self, actor: Actor, critic: Critic | None, episodes: list[Episode]) -> None:
        super().__init__(actor, critic)
        self.episodes = episodes  # one for each env
        self.has_several_envs = ConstantInt(len(episodes) > 1)

    def learn_from_episode(self, episode: Episode) -> None:
        """Learn from a finished episode. Its buffer is reused afterwards."""
        raise NotImplementedError

    def prefetch_policy(self, states: np.ndarray, index: int, count: int) -> None:
        """Call it at each `index` of a loop over `count` states, so that they share forward passes."""
        if self.has_several_envs and index % _PREFETCH_STEPS == 0:  # one env's passes are still cached
            self.actor.prefetch_outputs(states[index:], min(count - index, _PREFETCH_STEPS))

    def learn(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        self.store_transition(env, state, action, reward, next_state, terminated, truncated)

    def store_transition(
        self,
        env: int,
        state: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_state: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> None:
        """The default `learn`, for overrides to call: `super()` does not compile."""
        episode = self.episodes[env]
        episode.append(state, action, reward)
        if terminated or truncated:
            episode.mark_end(next_state, truncated)
            self.learn_from_episode(episode)
            episode.length = 0
        elif episode.is_full():
            self.paused = True

    def resume(self) -> None:
        for episode in self.episodes:
            if episode.is_full():
                episode.grow()
