"""Creates the `Dynamics` of a live environment: one of this package's, or a supported one of Gymnasium's."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym

from pg_envs import checks
from pg_envs.blackjack import BlackjackDynamics
from pg_envs.classic_control.acrobot import AcrobotDynamics
from pg_envs.classic_control.base import PortedDynamics
from pg_envs.classic_control.cartpole import CartPoleDynamics
from pg_envs.classic_control.mountain_car import MountainCarDynamics
from pg_envs.classic_control.mountain_car_continuous import ContinuousMountainCarDynamics
from pg_envs.classic_control.pendulum import PendulumDynamics
from pg_envs.compilable import NotCompilableError
from pg_envs.dynamics import Dynamics, DynamicsEnv
from pg_envs.finite import FiniteDynamics
from pg_envs.identity import get_class_path, validate_dynamics_env, validate_gymnasium_env
from pg_envs.toy_text import TOY_TEXT_IDS, toy_text_mdp

_CLASSIC_CONTROL = "gymnasium.envs.classic_control"
_PORTED_DYNAMICS: dict[str, type[PortedDynamics]] = {
    f"{_CLASSIC_CONTROL}.acrobot.AcrobotEnv": AcrobotDynamics,
    f"{_CLASSIC_CONTROL}.cartpole.CartPoleEnv": CartPoleDynamics,
    f"{_CLASSIC_CONTROL}.continuous_mountain_car.Continuous_MountainCarEnv": ContinuousMountainCarDynamics,
    f"{_CLASSIC_CONTROL}.mountain_car.MountainCarEnv": MountainCarDynamics,
    f"{_CLASSIC_CONTROL}.pendulum.PendulumEnv": PendulumDynamics,
    "gymnasium.envs.toy_text.blackjack.BlackjackEnv": BlackjackDynamics,
}


class Mirror(NamedTuple):
    """Dynamics that continue from an environment's current state. Run them with its `np_random`."""

    dynamics: Dynamics
    write_back: Callable[[], None]  # copies the state of `dynamics` to the environment
    reset_draws: int | None = None  # the number of 64-bit draws in a reset, if `step` draws none


def mirror(env: gym.Env) -> Mirror | str:
    """Return the `Mirror` of an unwrapped environment, or a string with the reasons why it has none."""
    try:
        return create_mirror(env)
    except NotCompilableError as error:
        return str(error)


def create_mirror(env: gym.Env) -> Mirror:
    """Create the `Mirror` of an unwrapped environment, or raise `NotCompilableError`."""
    name, path = type(env).__name__, get_class_path(env)
    reasons: list[str] = []
    if isinstance(env, DynamicsEnv):
        dynamics = env.dynamics
        if (
            env.observation_space is not dynamics.observation_space
            or env.action_space is not dynamics.action_space
        ):
            reasons.append(f"{name}'s spaces are not those of its dynamics")
        create: Callable[[Any], Mirror] = _mirror_dynamics_env
    elif path in _PORTED_DYNAMICS or path in TOY_TEXT_IDS:
        if env.render_mode == "human":
            reasons.append(f'{name} has render_mode="human", which renders every step')
        create = _mirror_toy_text_env if path in TOY_TEXT_IDS else _mirror_ported_env
    else:
        raise NotCompilableError(f"the environment {name} has no compiled implementation")
    try:
        result = create(env)
    except NotCompilableError as error:
        reasons += error.reasons
    except ValueError as error:  # an attribute of `env` failed validation
        reasons.append(str(error))
    if reasons:
        raise NotCompilableError(*reasons)
    return result


def _mirror_dynamics_env(env: DynamicsEnv) -> Mirror:
    validate_dynamics_env(env)
    return Mirror(env.dynamics, lambda: None)  # the env holds no state outside its dynamics


def _mirror_ported_env(env: gym.Env) -> Mirror:
    dynamics_class = _PORTED_DYNAMICS[get_class_path(env)]
    validate_gymnasium_env(env, dynamics_class.ids)
    dynamics = dynamics_class(env)  # type: ignore[call-arg]
    return Mirror(dynamics, partial(dynamics.write_to, env), dynamics.reset_draws)


def _mirror_toy_text_env(env: Any) -> Mirror:
    name = type(env).__name__
    dynamics = FiniteDynamics(toy_text_mdp(env), always_draws=True)
    if not hasattr(env, "s"):
        raise NotCompilableError(f"{name} has not been reset")
    dynamics.state = checks.validate_integer(f"{name}'s state", env.s, 0, dynamics.mdp.n_states - 1)
    dynamics.last_action = -1 if env.lastaction is None else int(env.lastaction)

    def write_back() -> None:
        env.s = int(dynamics.state)
        env.lastaction = None if dynamics.last_action < 0 else int(dynamics.last_action)

    return Mirror(dynamics, write_back)
