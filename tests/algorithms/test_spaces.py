"""The textbook agents support every space and type of policy that SB3's A2C does."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from support import GRADIENT_AGENTS, SEARCHES, ScriptedEnv, TransitionRecorder, get_weights

from pg_agents import REINFORCE, LinearPolicy, REINFORCEBaseline

VECTOR = spaces.Box(-1, 1, (3,))
IMAGE = spaces.Box(0, 255, (36, 36, 1), np.uint8)
OBSERVATIONS = [
    ("MlpPolicy", spaces.Box(-1, 1, (2, 2), np.float64), "stepwise"),
    ("MlpPolicy", spaces.MultiDiscrete([2, 3]), "stepwise"),
    ("MlpPolicy", spaces.MultiBinary([2, 2]), "stepwise"),
    ("CnnPolicy", IMAGE, "torch"),
    ("MultiInputPolicy", spaces.Dict(a=IMAGE, b=spaces.Discrete(3), c=spaces.MultiDiscrete([2, 3])), "torch"),
    ("LinearPolicy", spaces.Dict(a=VECTOR, b=spaces.Discrete(3)), "torch"),
]
ACTIONS = [spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3), spaces.Box(-1, 1, (2, 2))]
SMALL_BATCH_SETTINGS = {
    **dict.fromkeys(SEARCHES, {"population_size": 4, "episodes_per_candidate": 1}),  # noqa: RUF024
    GRADIENT_AGENTS[2]: {"n_steps": 4},
}

pytestmark = pytest.mark.usefixtures("uncompiled")


def assert_trains_and_reloads(agent, policy, env, mode, tmp_path, **settings):
    model = agent(policy, env, seed=0, **SMALL_BATCH_SETTINGS.get(agent, {}), **settings)
    before = get_weights(model)
    model.learn(60)
    assert model.execution.mode == mode
    assert not np.array_equal(get_weights(model), before)
    observation = env.observation_space.sample()
    assert env.action_space.contains(model.predict(observation)[0])
    model.save(tmp_path / "model")
    loaded = agent.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(observation)[0], model.predict(observation)[0])


@pytest.mark.parametrize("agent", [*GRADIENT_AGENTS, SEARCHES[0]])
@pytest.mark.parametrize(("policy", "space", "mode"), OBSERVATIONS)
def test_observation_space(agent, policy, space, mode, tmp_path):
    assert_trains_and_reloads(agent, policy, ScriptedEnv(space), mode, tmp_path)


@pytest.mark.parametrize("agent", [*GRADIENT_AGENTS, SEARCHES[0]])
@pytest.mark.parametrize("space", ACTIONS)
@pytest.mark.parametrize(("activation", "mode"), [(torch.nn.Tanh, "stepwise"), (torch.nn.Softsign, "torch")])
def test_action_space(agent, space, activation, mode, tmp_path):
    policy_kwargs = {"activation_fn": activation}
    assert_trains_and_reloads(
        agent, "MlpPolicy", ScriptedEnv(VECTOR, space), mode, tmp_path, policy_kwargs=policy_kwargs
    )


@pytest.mark.parametrize("agent", GRADIENT_AGENTS)
@pytest.mark.parametrize("squashed", [False, True])
def test_state_dependent_exploration(agent, squashed, tmp_path):
    env = ScriptedEnv(VECTOR, spaces.Box(-3, 2, (2,)))
    mode = "torch" if squashed else "stepwise"
    assert_trains_and_reloads(
        agent, "MlpPolicy", env, mode, tmp_path, use_sde=True, policy_kwargs={"squash_output": squashed}
    )


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4)
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())

    def forward(self, observations):
        return self.layers(observations)


@pytest.mark.parametrize("agent", GRADIENT_AGENTS)
@pytest.mark.parametrize(
    ("policy", "policy_kwargs"),
    [
        ("MlpPolicy", {"features_extractor_class": Extractor}),
        ("MlpPolicy", {"features_extractor_class": Extractor, "share_features_extractor": False}),
        ("MlpPolicy", {"optimizer_class": torch.optim.Adagrad}),
        ("LinearPolicy", {"optimizer_class": torch.optim.Adagrad}),
        ("LinearPolicy", {"features": lambda s, a: s * (a - 0.5), "value_features": lambda s: [1, s[0]]}),
    ],
)
def test_policy_that_needs_torch_mode(agent, policy, policy_kwargs, tmp_path):
    assert_trains_and_reloads(
        agent, policy, ScriptedEnv(VECTOR), "torch", tmp_path, policy_kwargs=policy_kwargs
    )


def test_overridden_forward_selects_actions():
    class AlwaysOne(ActorCriticPolicy):
        def forward(self, obs, deterministic=False):
            actions, values, log_prob = super().forward(obs, deterministic)
            return torch.ones_like(actions), values, log_prob

    recorder = TransitionRecorder()
    REINFORCEBaseline(AlwaysOne, ScriptedEnv(VECTOR), seed=0).learn(30, recorder)
    assert all(step.action == 1 for (step,) in recorder.steps)


def test_critic_parameters_are_found_in_custom_network():
    class Branches(torch.nn.Module):
        latent_dim_pi = latent_dim_vf = 4

        def __init__(self):
            super().__init__()
            self.forward_actor, self.forward_critic = torch.nn.Linear(3, 4), torch.nn.Linear(3, 4)

        def forward(self, features):
            return self.forward_actor(features), self.forward_critic(features)

    class Policy(ActorCriticPolicy):
        def _build_mlp_extractor(self):
            self.mlp_extractor = Branches()

    model = REINFORCEBaseline(Policy, ScriptedEnv(VECTOR), value_learning_rate=0.0, seed=0)
    before = [branch.weight.clone() for branch in model.policy.mlp_extractor.children()]
    after = [branch.weight for branch in model.learn(30).policy.mlp_extractor.children()]
    assert list(map(torch.equal, before, after, strict=True)) == [False, True]


def test_env_gets_clipped_action_and_rule_gets_sample():
    env, recorder = (
        ScriptedEnv(None, spaces.Box(-0.01, 0.01, (1,)), lambda t, action: 1.0, length=1),
        TransitionRecorder(),
    )
    model = REINFORCE("LinearPolicy", env, 1.0, seed=0).learn(1, recorder)
    sample = recorder.steps[0][0].action.item()
    assert abs(sample) > 0.01
    assert (model.policy.theta.item(), model.policy.log_std.item()) == pytest.approx((sample, sample**2 - 1))


@pytest.mark.parametrize(
    ("space", "extra"),
    [
        (spaces.Discrete(2), {}),
        (VECTOR, {}),
        (spaces.Discrete(2), {"features": [[[1, 0, 1], [0, 2, 1]]] * 2}),
    ],
)
def test_initial_probs(space, extra, tmp_path):
    model = REINFORCE(
        "LinearPolicy", ScriptedEnv(space), policy_kwargs={"initial_probs": [0.9, 0.1], **extra}
    )
    np.testing.assert_allclose(model.action_probabilities(space.sample()), [0.9, 0.1], rtol=1e-6)
    model.policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(
        LinearPolicy.load(tmp_path / "policy").parameters_to_vector(), get_weights(model)
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("agent", GRADIENT_AGENTS)
def test_cuda_updates_equal_cpu_updates(agent):
    runs = [agent("MlpPolicy", "CartPole-v1", seed=0, device=device).learn(200) for device in ("cpu", "cuda")]
    assert runs[1].execution.mode == "torch"
    np.testing.assert_allclose(*map(get_weights, runs), atol=1e-3)
