"""TensorBoard, through its own writer, which needs neither TensorFlow nor PyTorch."""

import shlex
import time
from typing import Any

import yaml
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ragen.tracking.trackers.client import GENERATIONS, Generation, RunStatus, TrackerClient, caption


class TensorboardClient(TrackerClient):
    def open(self) -> None:
        self._writer = EventFileWriter(str(self.folder))
        self.notify(f"logging for `tensorboard --logdir {shlex.quote(str(self.folder))}`")

    def begin(self, step: int) -> None:
        """A session's start hides the events at and after its step, which is all that PyTorch's `purge_step` does."""
        self._write(step + 1 if step else 0, session_log=SessionLog(status=SessionLog.START))
        self._write(step, summary=text_pb("config", _verbatim(yaml.safe_dump(self.run.config, sort_keys=False))))

    def log(self, step: int, metrics: dict[str, float], generations: list[Generation]) -> None:
        self._write(step, summary=Summary(value=[Summary.Value(tag=k, simple_value=v) for k, v in metrics.items()]))
        if generations:
            text = "\n\n".join(f"{caption(generation)}\n{generation['transcript']}" for generation in generations)
            self._write(step, summary=text_pb(GENERATIONS, _verbatim(text)))

    def flush(self) -> None:
        self._writer.flush()

    def close(self, status: RunStatus, error: str | None) -> None:
        self._writer.close()

    def _write(self, step: int, **content: Any) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, **content))


def _verbatim(text: str) -> str:
    """TensorBoard renders Markdown, in which a reply could lose its tags or load an image from anywhere."""
    return "\n".join(f"    {line}" for line in text.splitlines())
