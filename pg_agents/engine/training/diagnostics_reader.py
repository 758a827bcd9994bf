"""Turns the samples of a rule's `Diagnostics` into the logger's `train/` values."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
from stable_baselines3.common.policies import BasePolicy

from pg_agents.engine.diagnostics import WINDOW_SIZE, Diagnostics, PolicyProbe
from pg_agents.engine.factory import ApproximatorFactory
from pg_agents.jit.program import Program
from pg_agents.policies.torch_backend.contexts import seed_sampling


class DiagnosticsReader:
    """`factory` must have a generator of its own and, in torch mode, a backend of its own."""

    def __init__(self, factory: ApproximatorFactory, torch_policy: BasePolicy | None) -> None:
        actor = factory.actor(every_step=False, batch_size=WINDOW_SIZE)
        self._probe = PolicyProbe(actor, factory.observation_codec, factory.action_codec, factory.rng)
        self._program = Program(self._probe, compile=torch_policy is None)
        self._program.push()
        self._torch_policy = torch_policy

    def read_values(self, diagnostics: Diagnostics) -> dict[str, float]:
        """The values for which there are samples since the last call."""
        values, observations = {}, diagnostics.get_recent_observations()
        if count := len(observations):
            self._probe.observations[:count] = observations
            with (
                nullcontext() if self._torch_policy is None else self._isolate_torch_state(self._torch_policy)
            ):
                if diagnostics.update_count:
                    values["train/approx_kl"] = self._estimate_kl(diagnostics, count)
                else:
                    self._program.call(count, True)
            values["train/entropy_loss"] = -self._probe.entropy.item()
        return values | diagnostics.pop_values()

    def _estimate_kl(self, diagnostics: Diagnostics, count: int) -> float:
        """KL(old ‖ new) across the last sampled update, by the estimator of SB3's PPO: mean(r − 1 − ln r)."""
        probe = self._probe
        current_parameters = np.empty_like(diagnostics.old_parameters)
        probe.actor.read_parameters(current_parameters)
        try:
            probe.actor.write_parameters(diagnostics.old_parameters)
            self._program.call(count, True)
            old_log_probs = probe.log_probs[:count].astype(np.float64)
            probe.actor.write_parameters(diagnostics.new_parameters)
            self._program.call(count, False)
        finally:
            probe.actor.write_parameters(current_parameters)
        log_ratios = probe.log_probs[:count] - old_log_probs
        return float((np.expm1(log_ratios) - log_ratios).sum()) / count

    @contextmanager
    def _isolate_torch_state(self, policy: BasePolicy) -> Iterator[None]:
        """Keep the probe's passes from advancing torch's generator or BatchNorm's running statistics."""
        buffers = [(buffer, buffer.clone()) for buffer in policy.buffers()]
        try:
            with seed_sampling(policy, self._probe.rng):
                yield
        finally:
            for buffer, saved in buffers:
                buffer.data.copy_(saved)
