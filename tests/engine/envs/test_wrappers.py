"""Compiled wrappers against the real classes: the same outputs at each step, and the same final state."""

import time
from collections import deque
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from pg_agents.engine.envs.synchronization import VecEnvSynchronizer
from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.sb3.episode_return import ReturnAccumulator
from pg_agents.engine.sb3.monitor import CompactMonitor, RecentEpisodes
from pg_agents.jit.program import Program
from pg_agents.policies.row_codecs import create_codec
from pg_envs.compilable import Compilable, NotCompilableError

pytestmark = pytest.mark.filterwarnings("ignore:The environment is already wrapped")

WINDOW = 10
STATE_ATTRIBUTES = {
    *("_elapsed_steps", "rewards", "needs_reset", "total_steps", "episode_returns", "episode_lengths"),
    *("episode_count", "return_queue", "length_queue", "obs_rms", "ret_rms", "return_rms", "mean", "var"),
    *("count", "discounted_reward", "timesteps", "obs_queue", "padding_value", "stacked_obs", "returns"),
    *("old_obs", "old_reward", "_actions", "_observations", "buf_obs", "buf_rews", "buf_dones", "state", "s"),
}


class Driver(Compilable):
    """Takes one vector step, as the training loop does."""

    def __init__(self, vec_env, step):
        self.vec_env, self.step = vec_env, step

    def run(self):
        return self.vec_env.step(self.step, False)


def make_venv(env_id, env_wrappers=(), vec_wrappers=(), n_envs=2, max_episode_steps=11):
    def make_env():
        env = gym.make(env_id, max_episode_steps=max_episode_steps)
        for wrap in env_wrappers:
            env = wrap(env)
        return env

    venv = DummyVecEnv([make_env] * n_envs)
    for wrap in vec_wrappers:
        venv = wrap(venv)
    venv.seed(0)
    venv.reset()
    return venv


def list_layers(venv):
    layers = [venv]
    while isinstance(layers[-1], VecEnvWrapper):
        layers.append(layers[-1].venv)
    for env in layers[-1].envs:
        layers.append(env)
        while isinstance(layers[-1], gym.Wrapper):
            layers.append(layers[-1].env)
    return layers


def describe_state(value):
    """The values and dtypes of an object's state attributes, in a form that `==` compares."""
    if isinstance(value, ReturnAccumulator):
        return sum(value), len(value)
    if isinstance(value, dict):
        return {key: describe_state(item) for key, item in value.items()}
    if hasattr(value, "__dict__") and not hasattr(value, "__len__"):
        return {name: describe_state(item) for name, item in vars(value).items() if name in STATE_ATTRIBUTES}
    array = np.asarray(value)
    if isinstance(value, np.ndarray):
        return array.tolist(), array.dtype
    return array.tolist()


def get_space_as_array(space):
    return spaces.MultiDiscrete([part.n for part in space]) if isinstance(space, spaces.Tuple) else space


def to_rows(observations, codec):
    array = np.stack(observations, axis=-1) if isinstance(observations, tuple) else observations
    return codec.encode(array).astype(codec.dtype)


def assert_matches_python(make, step_counts=(1, 30, 9), compile=False):
    """Step one VecEnv in Python and its twin through the synchronizer, which is rebuilt for each count."""
    reference, venv = make(), make()
    codec = create_codec(get_space_as_array(venv.observation_space))
    step = VectorStep(venv.num_envs, codec, create_codec(venv.action_space))
    expected_infos, actual_infos, recent = deque(maxlen=WINDOW), deque(maxlen=WINDOW), RecentEpisodes()
    space, rng = venv.action_space, np.random.default_rng(0)
    for step_count in step_counts:
        synchronizer = VecEnvSynchronizer(venv, step_count * venv.num_envs, None)
        program = Program(Driver(synchronizer.compiled_vec_env, step), compile=compile)
        for _ in range(step_count):
            if isinstance(space, spaces.Box):
                step.actions[:] = 2 * rng.normal(size=step.actions.shape)
                actions = step.actions.clip(space.low, space.high)
            else:
                step.actions[:, 0] = actions = rng.integers(space.n, size=venv.num_envs)
            observations, rewards, dones, infos = reference.step(actions)
            program.run()
            np.testing.assert_array_equal(step.next_observations, to_rows(observations, codec))
            np.testing.assert_array_equal(step.rewards, rewards)
            np.testing.assert_array_equal(step.dones, dones)
            for env in np.flatnonzero(dones):
                terminal = to_rows(infos[env]["terminal_observation"], codec)[0]
                np.testing.assert_array_equal(step.terminal_observations[env], terminal)
                assert step.truncated[env] == infos[env]["TimeLimit.truncated"]
            expected_infos.extend(info["episode"] for info in infos if "episode" in info)
        step.observations[:] = step.next_observations
        last_observations = synchronizer.write_back(step, step_count, time.time(), recent, WINDOW)
        assert describe_state(last_observations) == describe_state(observations)
        for actual, expected in zip(list_layers(venv), list_layers(reference), strict=True):
            assert describe_state(actual) == describe_state(expected), type(actual).__name__
    recent.flush_to(actual_infos)
    assert [(i["r"], i["l"]) for i in actual_infos] == [(i["r"], i["l"]) for i in expected_infos]
    return reference, venv


def freeze(wrapper):
    wrapper.update_running_mean = False
    return wrapper


ENV_WRAPPERS = {
    "TimeLimit": partial(wrappers.TimeLimit, max_episode_steps=7),
    "Monitor": Monitor,
    "CompactMonitor": CompactMonitor,
    "RecordEpisodeStatistics": partial(wrappers.RecordEpisodeStatistics, buffer_length=2),
    "RecordEpisodeStatistics-key": partial(wrappers.RecordEpisodeStatistics, stats_key="other"),
    "NormalizeObservation": wrappers.NormalizeObservation,
    "NormalizeObservation-frozen": lambda env: freeze(wrappers.NormalizeObservation(env, epsilon=0.1)),
    "NormalizeReward": partial(wrappers.NormalizeReward, gamma=0.9),
    "NormalizeReward-frozen": lambda env: freeze(wrappers.NormalizeReward(env)),
    "ClipReward": partial(wrappers.ClipReward, min_reward=-3.3, max_reward=0.7),
    "ClipReward-one-sided": partial(wrappers.ClipReward, max_reward=-1),
    "FlattenObservation": wrappers.FlattenObservation,
    "FrameStackObservation": partial(wrappers.FrameStackObservation, stack_size=3),
    "FrameStackObservation-zero": partial(wrappers.FrameStackObservation, stack_size=2, padding_type="zero"),
    "TimeAwareObservation": wrappers.TimeAwareObservation,
    "TimeAwareObservation-normalized": partial(wrappers.TimeAwareObservation, normalize_time=True),
}
TRANSFORMS = {
    "TransformReward": lambda env: wrappers.TransformReward(env, lambda reward: 0.1 * reward - 1),
    "TransformObservation": lambda env: wrappers.TransformObservation(
        env, lambda obs: 0.1 * obs + 0.3, spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    ),
}
ENV_WRAPPERS |= TRANSFORMS
ACTION_WRAPPERS = {
    "ClipAction": wrappers.ClipAction,
    "RescaleAction": partial(wrappers.RescaleAction, min_action=np.float32(-0.3), max_action=np.float32(1.1)),
}
VEC_WRAPPERS = {
    "VecNormalize": VecNormalize,
    "VecNormalize-clipped": partial(VecNormalize, clip_obs=0.7, clip_reward=1.1, gamma=0.5, epsilon=0.01),
    "VecNormalize-frozen": partial(VecNormalize, training=False),
    "VecNormalize-observations": partial(VecNormalize, norm_reward=False),
    "VecNormalize-rewards": partial(VecNormalize, norm_obs=False),
    "VecMonitor": VecMonitor,
    "VecFrameStack": partial(VecFrameStack, n_stack=3),
    "VecFrameStack-first": partial(VecFrameStack, n_stack=2, channels_order="first"),
    "VecCheckNan": VecCheckNan,
}


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("name", ENV_WRAPPERS)
def test_env_wrapper_matches_gymnasium(name, env_id, uncompiled):
    assert_matches_python(partial(make_venv, env_id, [ENV_WRAPPERS[name]]))


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "MountainCarContinuous-v0", "ContinuousBandit-v0"])
@pytest.mark.parametrize("name", ACTION_WRAPPERS)
def test_action_wrapper_matches_gymnasium(name, env_id):
    assert_matches_python(partial(make_venv, env_id, [ACTION_WRAPPERS[name]]))


@pytest.mark.parametrize("name", ["Monitor", "FlattenObservation", "TimeAwareObservation"])
def test_tuple_observations_match_gymnasium(name):
    assert_matches_python(partial(make_venv, "Blackjack-v1", [ENV_WRAPPERS[name]]))


@pytest.mark.parametrize("n_envs", [1, 9])
@pytest.mark.parametrize("name", VEC_WRAPPERS)
def test_vec_wrapper_matches_sb3(name, n_envs):
    assert_matches_python(partial(make_venv, "Pendulum-v1", [Monitor], [VEC_WRAPPERS[name]], n_envs))


def can_wrap(name, space):
    """Whether the real wrapper accepts observations of `space`."""
    if name.startswith("VecFrameStack"):  # a compiled one also needs the space's dtype to hold the values
        return isinstance(space, spaces.Box) and space.shape != () and space.dtype.kind == "f"
    return isinstance(space, spaces.Box) or not name.startswith("VecNormalize")


@pytest.mark.usefixtures("uncompiled")
@settings(
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    derandomize=True,
    deadline=None,
    database=None,
)
@given(
    env_id=st.sampled_from(["CartPole-v1", "Pendulum-v1", "MountainCarContinuous-v0", "FrozenLake-v1"]),
    env_names=st.lists(st.sampled_from([*ENV_WRAPPERS, *ACTION_WRAPPERS]), max_size=5, unique=True),
    vec_names=st.lists(st.sampled_from(list(VEC_WRAPPERS)), max_size=3),
    n_envs=st.sampled_from([1, 3]),
    step_counts=st.lists(st.integers(1, 12), min_size=1, max_size=3),
)
def test_random_wrapper_stack_matches_python(env_id, env_names, vec_names, n_envs, step_counts):
    def wrap_env(env):
        has_monitor = False
        for name in env_names:
            if name in ACTION_WRAPPERS:
                if isinstance(env.action_space, spaces.Box) and env.action_space.is_bounded():
                    env = ACTION_WRAPPERS[name](env)
            elif not (has_monitor and name == "RecordEpisodeStatistics"):  # which would assert
                env = ENV_WRAPPERS[name](env)
                has_monitor |= "Monitor" in name
        return env

    def wrap_venv(venv):
        for name in vec_names:
            venv = VEC_WRAPPERS[name](venv) if can_wrap(name, venv.observation_space) else venv
        return venv

    assert_matches_python(partial(make_venv, env_id, [wrap_env], [wrap_venv], n_envs), step_counts)


@pytest.mark.parametrize(
    ("env_id", "env_names", "vec_names", "n_envs"),
    [
        (
            "Pendulum-v1",
            "RescaleAction ClipAction RecordEpisodeStatistics Monitor TimeLimit NormalizeObservation "
            "NormalizeReward ClipReward FrameStackObservation FlattenObservation",
            "VecNormalize VecMonitor VecFrameStack VecCheckNan",
            9,
        ),
        ("FrozenLake-v1", "TimeAwareObservation-normalized NormalizeObservation", "VecNormalize", 1),
        ("CartPole-v1", "FrameStackObservation TimeAwareObservation", "VecFrameStack", 1),
    ],
)
def test_machine_code_matches_python(env_id, env_names, vec_names, n_envs):
    env_wrappers = [(ENV_WRAPPERS | ACTION_WRAPPERS)[name] for name in env_names.split()]
    vec_wrappers = [VEC_WRAPPERS[name] for name in vec_names.split()]
    assert_matches_python(partial(make_venv, env_id, env_wrappers, vec_wrappers, n_envs), compile=True)


OFFSET = 0.3
WEIGHTS = np.array([0.1, 2.0, 3.0])


@pytest.mark.parametrize(
    ("env_id", "function", "space"),
    [
        ("Pendulum-v1", lambda obs: 0.1 * obs[1:] + OFFSET, spaces.Box(-9, 9, (2,))),
        ("Pendulum-v1", lambda obs: obs * WEIGHTS + OFFSET, spaces.Box(-99, 99, (3,))),
        ("FrozenLake-v1", lambda state: state // 4, spaces.Discrete(4)),
    ],
)
def test_compiled_transforms_match_gymnasium(env_id, function, space):
    transform = partial(wrappers.TransformObservation, func=function, observation_space=space)
    make = partial(make_venv, env_id, [transform, TRANSFORMS["TransformReward"]])
    assert_matches_python(make, compile=True)


def test_function_with_side_effects_is_never_called():
    calls = []
    venv = make_venv("Pendulum-v1", [partial(wrappers.TransformReward, func=lambda r: calls.append(r) or r)])
    with pytest.raises(
        NotCompilableError, match=r"TransformReward's func does not compile.*test_wrappers\.py"
    ):
        VecEnvSynchronizer(venv, 1, None)
    assert calls == []


def test_function_that_rounds_differently_is_not_compiled():
    """NumPy sums 8 or more values pairwise, and Numba sums them in order."""

    def transform(obs):
        return np.array([np.concatenate((obs, obs, obs)).sum()])

    wrap = partial(wrappers.TransformObservation, func=transform, observation_space=spaces.Box(-9, 9, (1,)))
    with pytest.raises(NotCompilableError, match="TransformObservation's func rounds differently"):
        VecEnvSynchronizer(make_venv("Pendulum-v1", [wrap]), 1, None)


@pytest.mark.parametrize(
    "modify",
    [
        lambda venv: setattr(venv, "norm_reward", False),
        lambda venv: venv.obs_rms.mean.fill(0.5),
        lambda venv: setattr(venv.ret_rms, "count", 5.0),
        lambda venv: venv.reset(),
        lambda venv: setattr(venv.envs[1].unwrapped, "g", 3.0),
        lambda venv: venv.envs[0].unwrapped.state.fill(0.0),
        lambda venv: venv.envs[0].obs_queue[0].fill(0.5),
        lambda venv: setattr(venv.envs[0].unwrapped, "np_random", np.random.default_rng(1)),
    ],
)
def test_is_current_detects_modification(modify):
    venv = make_venv("Pendulum-v1", [Monitor, ENV_WRAPPERS["FrameStackObservation"]], [VecNormalize])
    synchronizer = VecEnvSynchronizer(venv, 1, None)
    assert not synchronizer.is_current()
    synchronizer.take_snapshot()
    venv.get_original_obs()
    assert synchronizer.is_current()
    modify(venv)
    assert not synchronizer.is_current()


def test_is_current_detects_change_in_closure(uncompiled):
    scale = 0.5
    venv = make_venv("Pendulum-v1", [partial(wrappers.TransformReward, func=lambda reward: scale * reward)])
    synchronizer = VecEnvSynchronizer(venv, 1, None)
    synchronizer.take_snapshot()
    assert synchronizer.is_current()
    scale = 0.25
    assert not synchronizer.is_current()


def test_vec_monitor_writes_the_same_file(tmp_path):
    paths = iter([tmp_path / "expected.monitor.csv", tmp_path / "actual.monitor.csv"])
    assert_matches_python(
        partial(make_venv, "Pendulum-v1", [], [lambda venv: VecMonitor(venv, str(next(paths)))])
    )
    expected, actual = (
        [line.split(",")[:2] for line in (tmp_path / f"{name}.monitor.csv").read_text().splitlines()[2:]]
        for name in ("expected", "actual")
    )
    assert len(expected) == 6
    assert actual == expected


@pytest.mark.parametrize("n_envs", [1, 2])
def test_sink_receives_episodes_that_an_outer_time_limit_interrupts(n_envs):
    def add_monitor(env):
        episodes = []
        env = CompactMonitor(env, lambda batch: episodes.extend(zip(*batch[:2], strict=True)))
        env.episodes = episodes
        return wrappers.TimeLimit(env, 7)

    reference, venv = assert_matches_python(partial(make_venv, "Pendulum-v1", [add_monitor], [], n_envs))
    assert venv.get_attr("episodes") == reference.get_attr("episodes")
    assert [length for _, length in venv.get_attr("episodes")[0]] == [7] * 5


def replace_attribute(wrap, name, value):
    def wrap_and_replace(env):
        wrapper = wrap(env)
        setattr(wrapper, name, value)
        return wrapper

    return wrap_and_replace


class NormalizeRewardSubclass(wrappers.NormalizeReward):
    pass


@pytest.mark.parametrize(
    ("env_wrappers", "reason"),
    [
        ([NormalizeRewardSubclass], "NormalizeRewardSubclass has no compiled"),
        ([replace_attribute(wrappers.ClipAction, "func", np.tanh)], "ClipAction's func was replaced"),
        ([replace_attribute(wrappers.NormalizeObservation, "observation", np.tanh)], r"observation\(\) was"),
        ([replace_attribute(Monitor, "action_space", spaces.Box(-1, 1, (1,)))], "action_space was replaced"),
        (
            [replace_attribute(wrappers.NormalizeReward, "return_rms", wrappers.utils.RunningMeanStd())],
            "share one RunningMeanStd",
        ),
        ([partial(wrappers.TimeAwareObservation, flatten=False)], "flatten=False"),
        ([Monitor, wrappers.RecordEpisodeStatistics], r"also sets info\['episode'\]"),
        ([partial(Monitor, allow_early_resets=False), ENV_WRAPPERS["TimeLimit"]], "allow_early_resets"),
    ],
)
def test_unsupported_configuration_raises(env_wrappers, reason):
    with pytest.raises(NotCompilableError, match=reason):
        VecEnvSynchronizer(make_venv("Pendulum-v1", env_wrappers), 1, None)


def test_error_lists_every_reason_once():
    env_wrappers = [partial(Monitor, info_keywords=("x",)), gym.Wrapper, NormalizeRewardSubclass]
    venv = make_venv("CartPole-v1", env_wrappers, [partial(VecMonitor, info_keywords=("x",))])
    venv.unwrapped.envs[1].unwrapped.gravity = np.float32(9.8)
    with pytest.raises(NotCompilableError) as error_info:
        VecEnvSynchronizer(venv, 1, None)
    causes = ["VecMonitor has", "NormalizeRewardSubclass", "wrapper Wrapper", "the Monitor has", "gravity"]
    for cause, reason in zip(causes, error_info.value.reasons, strict=True):
        assert cause in reason
