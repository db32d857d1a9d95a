"""Copy a run's metrics to TensorBoard, if that is installed. `metrics.jsonl` is the record; this is a view of it."""

import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..pipeline.files import writing


class Board:
    """It writes as it is called. The library's own writers use a thread, which a full disk ends with a traceback."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """Figures from `first_step` on, left by an interrupted run, are hidden."""
        self._path = folder / f"events.out.tfevents.{time.time_ns()}" if find_spec("tensorboard") else None
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log={"status": "START"})

    def plot(self, step: int, figures: dict[str, float]) -> None:
        self._write(step=step, summary={"value": [{"tag": tag, "simple_value": own} for tag, own in figures.items()]})

    def _write(self, **event: Any) -> None:
        if not self._path:
            return
        from tensorboard.compat.proto.event_pb2 import Event  # pyright: ignore[reportAttributeAccessIssue]
        from tensorboard.summary.writer.record_writer import RecordWriter

        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **event).SerializeToString())
