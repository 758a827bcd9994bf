"""Determines on which steps SB3's callbacks only increment counters, so that compiled code can skip them."""

import dis
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType

from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
    EveryNTimesteps,
    LogEveryNTimesteps,
    ProgressBarCallback,
    StopTrainingOnMaxEpisodes,
)
from tqdm.rich import tqdm

from pg_agents.engine.budget import TrainingProgress
from pg_agents.engine.sb3.callback_access import is_isolated


class NullCallback(BaseCallback):
    """Replaces `callback=None`. No user can read its counters, so they are not updated."""

    def _on_step(self) -> bool:
        return True


class IntervalCallback(BaseCallback):
    """Calls `function` at every multiple of `interval`, between two chunks of this package's `learn`.

    It costs no step in Python, so `function` must modify neither the model nor its training envs. With
    `diagnostics`, `model.compute_diagnostics()` has values even if the model has no logger.
    """

    def __init__(
        self, function: Callable[[], object], interval: TrainingProgress, diagnostics: bool = False
    ) -> None:
        super().__init__()
        self.function = function
        self.interval = interval
        self.diagnostics = diagnostics

    def _on_step(self) -> bool:
        return True


class StopAtBudget(NullCallback):
    """Makes `learn` stop at `total_timesteps` even inside a rollout, which is then not trained on."""


class EpisodeProgressBar(ProgressBarCallback):
    """SB3's progress bar, for a budget of `total_episodes` alone."""

    def _on_training_start(self) -> None:
        self.pbar = tqdm(total=self.locals["total_episodes"], unit="episode")

    def _on_step(self) -> bool:
        self.pbar.update(int(self.locals["dones"].sum()))
        return True


_READ_ONLY_TYPES = {
    EpisodeProgressBar,
    CallbackList,
    ConvertCallback,
    IntervalCallback,
    LogEveryNTimesteps,
    ProgressBarCallback,
    StopAtBudget,
    StopTrainingOnMaxEpisodes,
}
_KNOWN_TYPES = _READ_ONLY_TYPES | {CheckpointCallback, EvalCallback, EveryNTimesteps}
_ROLLOUT_METHODS = ("on_rollout_start", "_on_rollout_start", "on_rollout_end", "_on_rollout_end")
_STEP_METHODS = ("on_step", "update_locals", "update_child_locals")


class CallbackPlan:
    """Which events a callback needs. If `reasons` is not empty, `on_step` must be called at every step."""

    def __init__(self, callback: BaseCallback, n_envs: int) -> None:
        self.callback = callback
        self.n_envs = n_envs
        self.members = _flatten_callbacks(callback)
        self.reasons: tuple[str, ...] = ()
        self.has_user_code = self.needs_rollout_events = False
        for member in self.members:
            if not _is_known(member):
                self.has_user_code = True
                self.needs_rollout_events |= _overrides(member, _ROLLOUT_METHODS)
                if reason := _find_step_requirement(member):
                    self.reasons += (reason,) * (reason not in self.reasons)
        if len(set(map(id, self.members))) < len(self.members):
            self.reasons += ("one callback is listed twice",)
        self.can_modify_training = not all(
            is_isolated(member) for member in self.members if not _is_read_only(member)
        )

    def count_skippable_steps(self, num_timesteps: int) -> tuple[float, float]:
        """No callback triggers before this many vector steps have been taken or episodes have ended."""
        if self.reasons:
            return 0, 0
        steps = episodes = math.inf
        for member in self.members:
            if isinstance(member, CheckpointCallback):
                steps = min(steps, (-member.n_calls - 1) % abs(member.save_freq))
            elif isinstance(member, EvalCallback) and member.eval_freq > 0:
                steps = min(steps, (-member.n_calls - 1) % member.eval_freq)
            elif isinstance(member, EveryNTimesteps):
                remaining_timesteps = member.last_time_trigger + member.n_steps - num_timesteps
                steps = min(steps, math.ceil(remaining_timesteps / self.n_envs) - 1)
            elif isinstance(member, StopTrainingOnMaxEpisodes):
                # One step can end an episode in every env.
                episodes = min(episodes, member._total_max_episodes - member.n_episodes - self.n_envs)
        return steps, episodes

    def skip_steps(self, step_count: int, episode_count: int, num_timesteps: int) -> None:
        """Advance the callbacks' counters over steps on which none of them triggered."""
        for member in self.members:
            member.n_calls += step_count
            member.num_timesteps = num_timesteps
            if isinstance(member, StopTrainingOnMaxEpisodes):
                member.n_episodes += episode_count
            elif isinstance(member, EpisodeProgressBar):
                member.pbar.update(episode_count)
            elif isinstance(member, ProgressBarCallback):
                member.pbar.update(step_count * self.n_envs)


def _flatten_callbacks(callback: BaseCallback) -> list[BaseCallback]:
    """The callbacks whose `on_step` is called at every step. The child of an event callback is not one."""
    if type(callback) is NullCallback:
        return []
    children = callback.callbacks if type(callback) is CallbackList else []
    return [callback, *(member for child in children for member in _flatten_callbacks(child))]


def _is_known(callback: BaseCallback) -> bool:
    if type(callback) not in _KNOWN_TYPES or any(
        name.lstrip("_").startswith("on_") for name in vars(callback)
    ):
        return False
    if isinstance(callback, ConvertCallback):
        return callback.callback is None
    period = getattr(callback, "save_freq", getattr(callback, "eval_freq", 0))
    return float(period).is_integer()


def _is_read_only(callback: BaseCallback) -> bool:
    return type(callback) in _READ_ONLY_TYPES and _is_known(callback)


def _overrides(callback: BaseCallback, method_names: tuple[str, ...]) -> bool:
    return any(
        getattr(getattr(callback, name), "__func__", None) is not getattr(BaseCallback, name)
        for name in method_names
    )


def _find_step_requirement(callback: BaseCallback) -> str | None:
    """Why a user's callback needs Python to take every step, if it does."""
    name = type(callback).__name__
    code = getattr(callback._on_step, "__code__", None)
    if _overrides(callback, _STEP_METHODS) or code is None or not _only_returns_true(code):
        return f"the callback {name} must see every step"
    functions = [member for owner in (callback, *type(callback).__mro__) for member in vars(owner).values()]
    if any("infos" in _list_constants(each.__code__) for each in functions if hasattr(each, "__code__")):
        return f'the callback {name} reads locals["infos"], which compiled envs do not produce'
    return None


@lru_cache(maxsize=128)
def _only_returns_true(code: CodeType) -> bool:
    """`_on_step` is abstract, so a callback that handles only other events defines it as `return True`."""
    instructions = [(each.opname, each.argval) for each in dis.get_instructions(code)]
    body = [instruction for instruction in instructions if instruction[0] not in ("RESUME", "NOP")]
    return body == [("LOAD_COMMON_CONSTANT", True), ("RETURN_VALUE", None)]


def _list_constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        yield from _list_constants(constant) if isinstance(constant, CodeType) else [constant]
