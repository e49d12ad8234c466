"""SwanLab."""

import importlib.util
import logging
import os
import re
import shlex
from typing import Any

import swanlab
from swanlab import Settings

from ragen.tracking.trackers.client import GENERATIONS, Generation, NoLogin, Notify, RunStatus, TrackerClient, caption

_PROBES = ("hardware", "runtime", "requirements", "conda", "git", "swanlab", "monitor")


class SwanlabClient(TrackerClient):
    mode_variable = "SWANLAB_MODE"

    def open(self) -> None:
        try:
            self._swanlab = self._init()
        except RuntimeError as error:
            if "no API key" in str(error):
                raise NoLogin("Set SWANLAB_API_KEY, or run `swanlab login`.") from None
            raise
        self.notify(self._location())
        logging.getLogger("swanlab.internal").addHandler(_FailedUploads(self.notify))

    def log(self, step: int, metrics: dict[str, float], generations: list[Generation]) -> None:
        texts = [swanlab.Text(generation["transcript"], caption(generation)) for generation in generations]
        self._swanlab.log(metrics | ({GENERATIONS: texts} if texts else {}), step=step)

    def close(self, status: RunStatus, error: str | None) -> None:
        self._swanlab.finish({"finished": "success", "failed": "crashed", "interrupted": "aborted"}[status], error)

    def _init(self) -> Any:
        settings = Settings(
            interactive=False,
            terminal=Settings.Terminal(proxy_type="none"),
            probe=Settings.Probe(**dict.fromkeys(_PROBES, False)),
        )
        return swanlab.init(
            id=self.run.id,
            resume="allow",
            project=re.sub(r"[^0-9a-zA-Z_+.-]", "_", self.run.project)[:100],
            name=self.run.name,
            config=self.run.config,
            log_dir=str(self.folder),
            mode=os.environ.get(self.mode_variable),  # over any swanlab.yaml
            on_online_error="raise",  # it would go offline without a word to the user
            settings=settings,
        )

    def _location(self) -> str:
        match self._swanlab.mode:
            case "online":
                return self._swanlab.url
            case "offline":
                return f"logging offline, for `swanlab sync {shlex.quote(str(self._swanlab.dir))}`"
            case "local" if importlib.util.find_spec("swanboard"):
                return f"logging for `swanlab watch {shlex.quote(str(self.folder))}`"
            case "local":
                return f"logging to {self.folder}. For `swanlab watch` to show a run, install swanlab[dashboard] first."
        return "disabled by its own settings"


class _FailedUploads(logging.Handler):
    """swanlab uploads from a thread that retries for ever, and says so only in its own log."""

    def __init__(self, notify: Notify) -> None:
        super().__init__()
        self._notify = notify

    def emit(self, record: logging.LogRecord) -> None:
        if "Upload failed" in record.getMessage():
            self._notify("its server is not taking uploads. It keeps trying.", warning=True)
