"""Read users' text files, and write files whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError, blame

PARTIAL_SUFFIX = ".partial"
WRITING_MEND = "Make room or make it writable, and repeat the command."


def read_text(path: Path) -> str:
    """In UTF-8, or with a byte order mark."""
    with blame(f"Cannot read {path}"):
        data = path.read_bytes()
    with blame(f"Cannot read {path} as text", "Save it in UTF-8, which spreadsheets call CSV UTF-8."):
        return data.decode(json.detect_encoding(data))


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    with blame(f"Cannot read {path} as JSON"):
        return json.loads(read_text(path), object_hook=object_hook)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The system's own message for a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. {WRITING_MEND}") from error


@contextmanager
def atomically(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a scratch path, for a file or a folder, that takes the place of `path` only if the block succeeds.

    A `durable` file reaches the disk first, or a power cut could leave a hollow one in place of the last good one.
    """
    partial = partial_of(path)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if partial.is_dir():  # a rename cannot replace a folder that has contents
                remove(path)
            elif durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            remove(partial)


def partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left in `folder`. The caller holds its lock."""
    for partial in folder.glob(f"*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
        remove(partial)


def write_text(path: Path, text: str, durable: bool = False) -> None:
    with atomically(path, durable) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def out_path(out: str | Path | None, *suffixes: str) -> Path | None:
    """What the user gave as --out."""
    if out and Path(out).suffix.lower() not in suffixes:
        raise UserError(f"--out needs a file name that ends in {suffixes[0]}, not {out}.")
    return Path(out).expanduser().resolve() if out else None


def append_text(path: Path, text: str) -> None:
    with writing(path), path.open("a", encoding="utf-8", newline="") as file:
        file.write(text)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # not every file system has hard links
        shutil.copyfile(source, target)
