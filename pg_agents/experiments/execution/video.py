"""Records one episode of a loaded model as a GIF."""

from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
from PIL import Image

from pg_agents.engine.files import atomic_write
from pg_agents.experiments.execution.acting import iterate_steps
from pg_agents.experiments.execution.env_stack import get_local_envs, iterate_wrappers
from pg_agents.experiments.execution.evaluation import prepare_evaluation
from pg_agents.experiments.execution.saved_models import LoadedModel

MAX_FRAMES = 500
_MIN_FRAME_MILLISECONDS, _MAX_FRAME_MILLISECONDS = 20, 500


class FrameRecorder(gym.Wrapper):
    """Renders the first episode that takes a step. A VecEnv would reset before its last frame is drawn."""

    def __init__(self, env: gym.Env, name: str) -> None:
        super().__init__(env)
        self.frames: list[Image.Image] = []
        self.is_finished = False
        self._name = name

    def reset(self, **kwargs: Any) -> tuple[object, dict[str, Any]]:
        result = self.env.reset(**kwargs)
        self.is_finished = len(self.frames) > 1
        if not self.is_finished:
            self.frames = [self._render_frame()]
        return result

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.frames.append(self._render_frame())
        return result

    def _render_frame(self) -> Image.Image:
        try:
            pixels: Any = self.env.render()
        except gym.error.DependencyNotInstalled as error:
            raise ValueError(f"A GIF of {self._name} needs another package: {error}") from error
        if pixels is None:
            raise ValueError(f"{self._name} renders no images, so there can be no GIF")
        return Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE)


def record_gif(loaded: LoadedModel, seed: int, deterministic: bool, path: Path) -> None:
    """Save up to MAX_FRAMES frames of one episode. This replaces the model's first env."""
    model, env_spec = loaded.model, loaded.env_spec
    vec_env: Any = model.env
    recorder = FrameRecorder(env_spec.make(loaded.seed, render_mode="rgb_array").unwrapped, env_spec.name)
    *_, innermost_wrapper = iterate_wrappers(get_local_envs(vec_env)[0])
    innermost_wrapper.env = recorder
    prepare_evaluation(model, vec_env, seed)
    for _ in iterate_steps(model, vec_env, deterministic):
        if recorder.is_finished or len(recorder.frames) >= MAX_FRAMES:
            break
    first_frame, *frames = recorder.frames
    duration = 1000 // recorder.metadata.get("render_fps", 30)
    duration = min(_MAX_FRAME_MILLISECONDS, max(_MIN_FRAME_MILLISECONDS, duration))
    with atomic_write(path) as temporary_path:
        first_frame.save(
            temporary_path, "GIF", save_all=True, append_images=frames, duration=duration, loop=0
        )
