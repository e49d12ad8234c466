"""Weights & Biases."""

import contextlib
import os
import shlex
from pathlib import Path
from typing import Any

from ragen.tracking.trackers.client import GENERATIONS, Client, Ending, Generation
from ragen.tracking.trackers.faults import cause_of

_COLUMNS = ["step", *Generation.__annotations__]
_UNLESS_SET = {
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_SAVE_REQUIREMENTS": "false",
    "WANDB_DISABLE_GIT": "true",
    "WANDB_DISABLE_CODE": "true",
}


class WandbClient(Client):
    def open(self) -> None:
        self._set_environment()
        import wandb

        try:
            self._wandb = self._init()
        except Exception as error:
            wandb.teardown()
            self._wandb = self._init(mode="offline")
            self.tell(
                f"{_trouble(error)} It logs offline; to upload later, run `{self._sync_command()}`.", warning=True
            )
        else:
            self.tell(f"logging offline, for `{self._sync_command()}`" if self._wandb.offline else self._wandb.url)
        self._wandb.define_metric("*", step_metric="step")
        self._next_row = self._wandb.step
        with contextlib.suppress(OSError, ValueError):  # offline, wandb does not know how far the run has come
            self._next_row = max(self._next_row, int((self.folder / "next_row").read_text()))

    def log(self, step: int, metrics: dict[str, float], generations: list[Generation]) -> None:
        import wandb

        values: dict[str, Any] = {"step": step, **metrics}
        if generations:
            values[GENERATIONS] = wandb.Table(_COLUMNS, [[step, *generation.values()] for generation in generations])
        # wandb drops a row whose number it has seen, so a step that is done again takes the next that is free.
        row = max(step, self._next_row)
        self._next_row = row + 1
        (self.folder / "next_row").write_text(str(self._next_row))
        self._wandb.log(values, step=row, commit=True)

    def close(self, ending: Ending, error: str | None) -> None:
        self._wandb.finish(exit_code={"finished": 0, "failed": 1, "interrupted": 255}[ending])

    def _set_environment(self) -> None:
        """Before the import, which starts error reporting."""
        os.environ.pop("WANDB_SERVICE", None)  # the helper process of a notebook's own wandb run
        folders = {f"WANDB_{kind.upper()}_DIR": str(self.folder / kind) for kind in ("cache", "data")}
        for name, value in (_UNLESS_SET | folders).items():
            os.environ.setdefault(name, value)

    def _init(self, mode: str | None = None) -> Any:
        import wandb

        settings = wandb.Settings(
            console="off",
            init_timeout=self.run.answer_timeout_s,
            use_dot_wandb=False,
            stop_fn=lambda: self.tell("its Stop button does not stop training. Use Ctrl-C or SIGTERM.", warning=True),
        )
        return wandb.init(
            id=self.run.id,
            resume="allow",
            project=self.run.project.translate(str.maketrans(dict.fromkeys("/\\#?%:", "_")))[:128],
            name=self.run.name,
            config=self.run.config,
            dir=self.folder.parent,  # it adds `wandb`
            mode=mode,
            settings=settings,
        )

    def _sync_command(self) -> str:
        return f"wandb sync {shlex.quote(str(Path(self._wandb.dir).parent))}"


def _trouble(error: Exception) -> str:
    if "No API key" in str(error):
        return "there is no login. Set WANDB_API_KEY, or run `wandb login`."
    return f"cannot open the run ({cause_of(error)})."
