"""Steps a VecEnv in Python, and converts its inputs and outputs from and to a `VectorStep`."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from pg_agents.engine.envs.vector_step import VectorStep
from pg_agents.engine.training.learner import Learner
from pg_agents.policies.action_masks import MaskedRowCodec
from pg_agents.policies.row_codecs import IndexRowCodec, RowCodec

_IMMUTABLE_TYPES = (bool, int, float, str, type(None), np.number, np.bool_)


class EnvStepper:
    """`step` is `env.step`, or a function that calls it."""

    def __init__(
        self,
        learner: Learner,
        env: VecEnv,
        vector_step: VectorStep,
        step: Callable[[np.ndarray], VecEnvStepReturn],
    ) -> None:
        self._learner, self._env, self._vector_step, self._step = learner, env, vector_step, step
        self._sampled_actions = vector_step.actions.reshape(env.num_envs, *env.action_space.shape or ())
        self._convert_actions = _create_action_converter(learner)
        codec = vector_step.observation_codec
        self._masked_codec = codec if isinstance(codec, MaskedRowCodec) else None
        self._terminal_masks: dict[int, Any] = {}
        base = env.unwrapped
        self._dummy: Any = base if type(base) is DummyVecEnv and "step_wait" not in vars(base) else None
        # These two shortcuts save a tenth of a cheap env's step.
        self._is_bare_dummy = (
            env is self._dummy and step == env.step and vars(env).keys().isdisjoint(("step", "step_async"))
        )
        self._next_observations = None
        if type(codec) in (RowCodec, IndexRowCodec) and learner.observation_adapter.is_identity:
            self._next_observations = vector_step.next_observations.reshape(
                env.num_envs, *codec.space.shape or ()
            )

    def step(self) -> dict[str, Any]:
        """Take the sampled actions. Returns the variables that SB3 passes to callbacks."""
        actions = self._sampled_actions.copy()
        clipped_actions = self._convert_actions(actions) if self._convert_actions else actions
        if self._is_bare_dummy:
            self._dummy.actions = clipped_actions
            new_obs, rewards, dones, infos = self._step_dummy_envs()
        elif (dummy := self._dummy) is None:
            new_obs, rewards, dones, infos = self._step(clipped_actions)
        else:
            dummy.step_wait = self._step_dummy_envs
            try:
                new_obs, rewards, dones, infos = self._step(clipped_actions)
            finally:
                del dummy.step_wait
        return {
            "env": self._env,
            "actions": actions,
            "clipped_actions": clipped_actions,
            "new_obs": new_obs,
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
        }

    def store_outcome(self, variables: dict[str, Any], has_dones: bool) -> None:
        """Write the result of `step`, which a callback may have edited in place, into the `VectorStep`."""
        step = self._vector_step
        if (
            self._next_observations is not None
            and variables["new_obs"].shape == self._next_observations.shape
        ):
            self._next_observations[...] = variables["new_obs"]
        else:
            encode_observations(self._learner, self._env, variables["new_obs"], step.next_observations)
        step.rewards[...] = variables["rewards"]
        step.dones[...] = variables["dones"]
        if has_dones:
            for index in step.dones.nonzero()[0].tolist():
                self._store_terminal_observation(index, variables["infos"][index])

    def _store_terminal_observation(self, index: int, info: dict[str, Any]) -> None:
        step, observation = self._vector_step, info.get("terminal_observation")
        if observation is None:
            step.terminal_observations[index], step.truncated[index] = step.next_observations[index], False
            return
        row = step.terminal_observations[index]
        row[:] = step.observation_codec.encode(self._learner.observation_adapter.to_policy(observation))[0]
        step.truncated[index] = info.get("TimeLimit.truncated", False)
        if (codec := self._masked_codec) and index in self._terminal_masks:
            mask = np.asarray(self._terminal_masks.pop(index), bool).reshape(1, -1)
            if codec.have_actions(mask).all():  # a time limit can coincide with a state that has no action
                row[codec.mask_offset :] = mask[0]

    def _step_dummy_envs(self) -> VecEnvStepReturn:
        """Replaces `DummyVecEnv.step_wait`, whose `deepcopy` calls take longer than the step of a cheap env.

        It also reads the action mask of a truncated episode's last state, which the reset would overwrite.
        """
        dummy, infos = self._dummy, []
        observations = dummy.buf_obs.get(None)  # None for a Dict or a Tuple
        for index, env in enumerate(dummy.envs):
            observation, dummy.buf_rews[index], terminated, truncated, info = env.step(dummy.actions[index])
            dummy.buf_infos[index] = info
            dummy.buf_dones[index] = done = terminated or truncated
            info["TimeLimit.truncated"] = truncated and not terminated
            if done:
                info["terminal_observation"] = observation
            infos.append(_copy_info(info))
            if done:
                if self._masked_codec and not terminated:
                    self._terminal_masks[index] = np.array(env.get_wrapper_attr("action_masks")())
                observation, dummy.reset_infos[index] = env.reset()
            if observations is None:
                dummy._save_obs(index, observation)
            else:
                observations[index] = observation
        new_obs: VecEnvObs = dummy._obs_from_buf() if observations is None else observations.copy()
        return new_obs, dummy.buf_rews.copy(), dummy.buf_dones.copy(), infos


def encode_observations(
    learner: Learner, env: VecEnv, observations: VecEnvObs | None, out: np.ndarray
) -> None:
    """Write the envs' current observations into the rows `out`, with their action masks if they have any."""
    codec, adapter = learner.observation_codec, learner.observation_adapter
    batch: Any = observations if adapter.is_identity else adapter.to_policy(observations)
    if isinstance(codec, MaskedRowCodec):
        out[:, : codec.mask_offset] = codec.base.encode(batch)
        out[:, codec.mask_offset :] = codec.validate_masks(env.env_method("action_masks"), len(out))
    else:
        out[:] = codec.encode(batch)


def _copy_info(info: dict[str, Any]) -> dict[str, Any]:
    copy = info.copy()
    for key, value in info.items():
        if not isinstance(value, _IMMUTABLE_TYPES):
            copy[key] = deepcopy(value)
    return copy


def _create_action_converter(learner: Learner) -> Callable[[np.ndarray], np.ndarray] | None:
    """The function from sampled actions to those that the env takes, or None if they are the same."""
    adapter, policy = learner.action_adapter, learner.model.get_eager_policy()
    if isinstance(space := adapter.env_space, spaces.Box):
        if policy.squash_output and not learner.rule.unscales_actions:
            return policy.unscale_action
        return lambda actions: np.minimum(np.maximum(actions, space.low), space.high)
    if isinstance(space, spaces.MultiBinary):
        return lambda actions: actions.astype(space.dtype)
    return None if adapter.is_identity else adapter.to_env
