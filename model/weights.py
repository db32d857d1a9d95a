"""Models in and out of safetensors files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ..pipeline.errors import blame
from . import checkpoints
from .oscar.architecture import OscarArchitecture
from .oscar.network import OscarModel
from .refer.architecture import Architecture
from .refer.network import ReferModel
from .runs import Run

Weights = dict[str, Tensor]


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
    checkpoints.save(save_file, path, {name: own.detach().cpu().contiguous() for name, own in tensors.items()}, notes)


def as_tensors(arrays: checkpoints.Arrays) -> Weights:
    """It empties `arrays`. The copies are aligned as torch aligns them, which the order of sums can depend on."""
    return {name: torch.from_numpy(arrays.pop(name)).clone() for name in list(arrays)}


def empty_model(architecture: Architecture | OscarArchitecture) -> Any:
    """A `ReferModel` or an `OscarModel` whose tensors have shapes and no values."""
    with torch.device("meta"):
        return ReferModel(architecture) if isinstance(architecture, Architecture) else OscarModel(architecture)


def model_around(architecture: Architecture | OscarArchitecture, weights: Weights) -> Any:
    """A model that holds exactly these weights, with no time spent on random ones."""
    model = empty_model(architecture)
    model.load_state_dict(weights, assign=True)
    return model


def load_best(run: Run) -> Any:
    run.require_best()
    with blame(f"{run.best} does not fit its run.json"):
        return model_around(run.architecture(), as_tensors(checkpoints.load(run.best, run.mend())[0]))
