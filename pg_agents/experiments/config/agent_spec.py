"""Resolution of an agent, as the user gave it, to a factory for one env."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

from pg_agents.experiments.config import catalog, format_1
from pg_agents.experiments.config.agent_source import AgentSource, NamedAgent, SweepVariant, select_for_env
from pg_agents.experiments.config.arguments import merge_kwargs
from pg_agents.experiments.config.constructor_settings import convert_settings
from pg_agents.experiments.config.env_spec import EnvSpec
from pg_agents.experiments.config.values import resolve_arguments
from pg_agents.experiments.config.wrappers import WrapperStack
from pg_agents.experiments.storage.records import DEFAULTS_VERSION, Budget
from pg_agents.policies.linear import LinearPolicy
from pg_envs import checks


@dataclass(frozen=True)
class AgentSpec:
    """An agent whose settings for one env are complete."""

    label: str
    factory: Callable[..., BaseAlgorithm]
    wrappers: WrapperStack = field(default_factory=WrapperStack)
    source: str = "user"  # of its settings, as in `AgentMetadata`

    def create_model(self, envs: list[gym.Env], seed: int) -> BaseAlgorithm:
        # SB3 writes into `policy_kwargs`: A2C would leave its optimizer there for the next agent.
        keywords = self.factory.keywords if isinstance(self.factory, partial) else {}
        copies = {key: dict(value) for key, value in keywords.items() if type(value) is dict}
        model = self.factory(env=self.wrappers.wrap_envs(envs), seed=seed, **copies)
        if not isinstance(model, BaseAlgorithm):
            raise TypeError(f"its factory must return a Stable-Baselines3 algorithm, not {model!r}")
        return model


@dataclass(frozen=True)
class AgentResolver:
    """Completes agents' settings for one env and budget."""

    env_spec: EnvSpec
    observation_space: gym.Space
    action_space: gym.Space
    budget: Budget
    defaults_version: int = DEFAULTS_VERSION

    def resolve_agent(self, label: str, agent: AgentSource) -> AgentSpec:
        match agent:
            case SweepVariant():
                spec = self.resolve_agent(label, agent.agent)
                return replace(spec, source=agent.source) if agent.source else spec
            case str():
                return self._resolve_name(label, NamedAgent(catalog.normalize_agent_name(agent), {}))
            case NamedAgent():
                return self._resolve_name(label, agent)
            case Mapping():
                return self.resolve_agent(label, select_for_env(label, agent, self.env_spec.name))
            case partial(func=type()):  # SB3 checks no types, so use_sde="no" would count as true
                keywords = resolve_arguments(agent.keywords, [agent.func])
                return AgentSpec(label, partial(agent.func, *agent.args, **keywords))
            case _ if callable(agent):
                return AgentSpec(label, agent)
        raise ValueError(
            f"The agent {label!r} must be a name or a factory such as partial(PPO, 'MlpPolicy'), "
            f"not a {type(agent).__name__}"
        )

    def _resolve_name(self, label: str, agent: NamedAgent) -> AgentSpec:
        algorithm = catalog.load_agent_class(agent.name)
        defaults, source = self._load_defaults(agent)
        if agent.settings:
            source = f"{source} + user"
        settings = merge_kwargs(defaults, resolve_arguments(agent.settings, [algorithm]))
        wrappers = WrapperStack.pop_from_settings(settings)
        policy = settings.pop("policy")
        if isinstance(policy, str):
            names = dict.fromkeys([*algorithm.policy_aliases, "LinearPolicy"])
            if (
                checks.validate_choice(f"The policy of {label!r}", policy, names)
                not in algorithm.policy_aliases
            ):
                policy = LinearPolicy
        factory = partial(algorithm, policy, **convert_settings(settings, self.action_space))
        return AgentSpec(label, factory, wrappers, source)

    def _load_defaults(self, agent: NamedAgent) -> catalog.DefaultSettings:
        """Return a policy that suits the observations, and the tuned settings unless they are for another."""
        module = format_1 if self.defaults_version == 1 else catalog
        tuned_settings, source = module.load_default_settings(agent.name, self.env_spec.id)
        untuned = {"policy": catalog.get_default_policy(agent.name, self.observation_space)}
        settings = untuned | tuned_settings
        if not agent.tuned or agent.settings.get("policy") not in (None, settings["policy"]):
            return catalog.DefaultSettings(untuned, "defaults")
        settings.pop("n_timesteps", None)
        if catalog.get_zoo_name(agent.name) and self.budget.unit == "episodes" and "n_steps" in settings:
            # An episode budget uses one env. Keep the rollout size that the other settings were tuned for.
            settings["n_steps"] *= settings.pop("n_envs", 1)
        return catalog.DefaultSettings(settings, source)
