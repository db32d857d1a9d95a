"""Models in and out of safetensors files."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tokenizers import Tokenizer
from torch import Tensor

from ..pipeline.errors import blame
from ..pipeline.files import atomically
from .oscar.architecture import OscarArchitecture
from .oscar.network import OscarModel
from .refer.architecture import Architecture
from .runs import Run
from .tasks.refer import ReferModel

Weights = dict[str, Tensor]


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
    with atomically(path) as partial, blame(f"Cannot write {path}"):
        contiguous = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        save_file(contiguous, partial, {"vlg": json.dumps(notes), "crc32": _checksum(contiguous, json.dumps(notes))})
        with partial.open("r+b") as file:
            os.fsync(file.fileno())  # else a power cut could leave a hollow file in place of the last good one


def load_tensors(path: Path) -> tuple[Weights, dict[str, Any]]:
    mend = "Restore it, or delete its folder to train the run afresh."
    with blame(f"Cannot read the checkpoint {path}", mend), safe_open(path, "pt") as file:
        names = file.keys()
        tensors, notes = {name: file.get_tensor(name).clone() for name in names}, file.metadata()
        if _checksum(tensors, notes["vlg"]) != notes["crc32"]:
            raise ValueError("it fails its checksum")
        return tensors, json.loads(notes["vlg"])


def _checksum(tensors: Weights, notes: str) -> str:
    total = zlib.crc32(notes.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].detach().reshape(-1).numpy().data, total)
    return f"{total:08x}"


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
        return model_around(run.architecture(), load_tensors(run.best)[0])


def read_tokenizer(run: Run) -> str:
    with blame(f"Cannot read {run.tokenizer}"):
        return Tokenizer.from_file(str(run.tokenizer)).to_str()
