"""Copy a run's metrics to TensorBoard, if that is installed. `metrics.jsonl` is the record; this is a view of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


@contextmanager
def tensorboard(folder: Path | None, first_step: int) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Yields what logs a step's figures. Those from `first_step` on, left by an interrupted run, are hidden."""
    if folder is None or find_spec("tensorboard") is None:
        yield lambda _step, _figures: None
        return
    from torch.utils.tensorboard import SummaryWriter

    def write(step: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            writer.add_scalar(name, value, step)

    with SummaryWriter(str(folder), purge_step=first_step, flush_secs=10) as writer:
        yield write
