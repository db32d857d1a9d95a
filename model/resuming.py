"""Where a run stands, going by those of its checkpoints that are whole."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..pipeline.errors import blame
from ..pipeline.progress import log
from .checkpoints import load_if_whole
from .learner import OPTIMIZER_PREFIX
from .loop import Standing
from .runs import Run
from .weights import Weights, as_tensors, model_around


@dataclass
class Saved:
    standing: Standing = field(default_factory=Standing)
    model: Any = None
    """None if training must begin."""
    optimizer_state: Weights = field(default_factory=dict)
    has_best: bool = False
    damaged: list[Path] = field(default_factory=list)


def read_saved(run: Run) -> Saved:
    best_notes = (load_if_whole(run.best) or (None, None))[1]
    saved = Saved(has_best=best_notes is not None)
    for path in filter(Path.exists, (run.last, run.previous)):
        if found := load_if_whole(path):
            weights, saved.standing = as_tensors(found[0]), Standing(**found[1])
            saved.optimizer_state = {key: weights.pop(key) for key in [*weights] if key.startswith(OPTIMIZER_PREFIX)}
            with blame(f"{path} does not fit its run.json"):
                saved.model = model_around(run.architecture(), weights)
            log.info("Carrying on from step %s.", f"{saved.standing.step:,}")
            break
        saved.damaged.append(path)
    if saved.damaged and not saved.model:
        log.warning("No checkpoint to carry on from is whole, so training starts over.")
    if best_notes:  # they may be from later than that step, and only better weights may replace them
        saved.standing.best_step, saved.standing.best_score = best_notes["step"], best_notes["score"]
    return saved
