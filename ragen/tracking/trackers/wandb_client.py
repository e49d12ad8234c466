"""Weights & Biases."""

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import Any

import wandb

from ragen.tracking.trackers.client import GENERATIONS, Generation, NoLogin, RunStatus, TrackerClient

_COLUMNS = ["step", *Generation.__annotations__]


class WandbClient(TrackerClient):
    mode_variable = "WANDB_MODE"

    def open(self) -> None:
        try:
            self._wandb = self._init()
        except wandb.Error as error:
            if "No API key" in str(error):
                raise NoLogin("Set WANDB_API_KEY, or run `wandb login`.") from None
            raise
        self.notify(self._location())
        self._wandb.define_metric("*", step_metric="step")
        self._next_row = self._wandb.step
        with contextlib.suppress(OSError, ValueError):  # offline, wandb does not know how far the run has come
            self._next_row = max(self._next_row, int((self.folder / "next_row").read_text()))

    def log(self, step: int, metrics: dict[str, float], generations: list[Generation]) -> None:
        values: dict[str, Any] = {"step": step, **metrics}
        if generations:
            values[GENERATIONS] = wandb.Table(_COLUMNS, [[step, *generation.values()] for generation in generations])
        # wandb drops a row whose number it has seen, so a step that is done again takes the next that is free.
        row = max(step, self._next_row)
        self._next_row = row + 1
        (self.folder / "next_row").write_text(str(self._next_row))
        self._wandb.log(values, step=row, commit=True)

    def close(self, status: RunStatus, error: str | None) -> None:
        self._wandb.finish(exit_code={"finished": 0, "failed": 1, "interrupted": 255}[status])

    def _init(self) -> Any:
        for kind in ("cache", "data"):
            os.environ.setdefault(f"WANDB_{kind.upper()}_DIR", str(self.folder / kind))
        settings = wandb.Settings(
            console="off",
            init_timeout=self.run.timeout_s,
            use_dot_wandb=False,
            stop_fn=lambda: self.notify("its Stop button does not stop training. Use Ctrl-C or SIGTERM.", warning=True),
        )
        return wandb.init(
            id=self.run.id,
            resume="allow",
            project=re.sub(r"[/\\#?%:]", "_", self.run.project)[:128],
            name=self.run.name,
            config=self.run.config,
            dir=self.folder.parent,  # it adds `wandb`
            settings=settings,
        )

    def _location(self) -> str:
        if self._wandb.disabled:
            return "disabled by its own settings"
        if self._wandb.offline:
            return f"logging offline, for `wandb sync {shlex.quote(str(Path(self._wandb.dir).parent))}`"
        return self._wandb.url
