"""Safetensors files with notes and a checksum. Checking one needs no torch."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ..pipeline.errors import UserError, blame
from ..pipeline.files import WRITING_MEND, atomically
from ..pipeline.manifests import seal, unseal
from ..pipeline.progress import log

Arrays = dict[str, np.ndarray]
Notes = dict[str, Any]


def save(save_file: Callable[..., None], path: Path, tensors: Mapping[str, Any], notes: Notes) -> None:
    """`save_file` is safetensors' own for those tensors, which are NumPy's or torch's on the CPU."""
    sealed = seal({"notes": notes, "tensors": _checksum({name: np.asarray(own) for name, own in tensors.items()})})
    with atomically(path, durable=True) as partial, blame(f"Cannot write {path}", WRITING_MEND):
        partial.touch()
        mode = partial.stat().st_mode  # safetensors would leave the file to its owner alone, whatever the umask
        save_file(tensors, partial, {"vlg": sealed})
        partial.chmod(mode)


class Damaged(UserError):
    """The file is not what was written."""


def load(path: Path, mend: str = "") -> tuple[Arrays, Notes]:
    with _reading(path, mend), safe_open(path, "np") as file:
        names, sealed = file.keys(), _sealed(file, path)
        arrays = {name: file.get_tensor(name) for name in names}
        if _checksum(arrays) != sealed["tensors"]:
            raise ValueError("it fails its checksum")
    return arrays, sealed["notes"]


def load_if_whole(path: Path) -> tuple[Arrays, Notes] | None:
    """A file that is there but damaged is reported."""
    try:
        return load(path) if path.exists() else None
    except Damaged as error:
        log.warning("%s", error)
        return None


def checksum_of(path: Path, mend: str = "") -> str:
    """As it was written, from the header alone."""
    with _reading(path, mend), safe_open(path, "np") as file:
        return _sealed(file, path)["tensors"]


@contextmanager
def _reading(path: Path, mend: str) -> Iterator[None]:
    with blame(f"Cannot read {path}"):
        path.open("rb").close()  # one that may not be read is not damaged, and must not be replaced
    with blame(f"Cannot read {path}", mend, Damaged):
        yield


def _sealed(file: Any, path: Path) -> dict[str, Any]:
    if (sealed := unseal((file.metadata() or {}).get("vlg", "").encode(), path)) is None:
        raise ValueError("its header fails its checksum")
    return sealed


def _checksum(arrays: Arrays) -> str:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"
