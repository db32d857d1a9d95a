"""vlg's own JSON files, each with a format version and a checksum.

A manifest records what could not be worked out again, so it has a spare copy. A cache is simply made anew.
"""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import UserError
from .files import write_text, writing
from .progress import log

FORMAT_VERSION = 1
Contents = dict[str, Any]


def seal(contents: Contents) -> str:
    """A JSON object on one line. Its first entry is the checksum of all that follows."""
    rest = json.dumps({"format": FORMAT_VERSION, **contents})[1:]
    return _opening(rest.encode()) + rest


def unseal(data: bytes, path: Path) -> Contents | None:
    """None if it is damaged."""
    try:
        contents = json.loads(data)
        version = int(contents.pop("format"))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    is_whole = data.startswith(_opening(data.rstrip()[len(_opening(b"")) :]).encode())
    if version > FORMAT_VERSION:  # never taken for damage, which would be written over
        mend = "Upgrade vlg." if is_whole else "Upgrade vlg; or if that number is damage, delete the file."
        raise UserError(f"{path} has format {version}, and this vlg reads format {FORMAT_VERSION}. {mend}")
    if not is_whole:
        return None
    del contents["crc32"]
    return contents


def _opening(rest: bytes) -> str:
    return f'{{"crc32": "{zlib.crc32(rest):08x}", '


def has_manifest(path: Path) -> bool:
    return path.is_file() or _spare(path).is_file()


def write_manifest(path: Path, contents: Contents) -> None:
    text = seal(contents) + "\n"
    if _bytes(path) != text.encode():
        with writing(path):
            _spare(path).unlink(missing_ok=True)  # an older one would bring back what is no longer true
        write_text(path, text, durable=True)
    if _bytes(_spare(path)) != text.encode():
        write_text(_spare(path), text)


def read_manifest(path: Path) -> Contents:
    if (contents := unseal(_bytes(path), path)) is not None:
        return contents
    if (contents := unseal(spare := _bytes(_spare(path)), _spare(path))) is None:
        raise UserError(f"{path} is damaged or gone. Restore it, or delete its folder and make that again.")
    log.warning("%s is damaged or gone. Its spare copy takes its place.", path)
    with suppress(UserError):
        write_text(path, spare.decode(), durable=True)
    return contents


def remove_manifest(path: Path) -> None:
    for file in (_spare(path), path):
        file.unlink(missing_ok=True)


def read_cache(path: Path, inputs: str = "") -> Contents | None:
    """None unless it is whole and was made from those `inputs`."""
    if not (data := _bytes(path)):
        return None
    if (saved := unseal(data, path)) is None:
        log.warning("%s is damaged, so it is made again.", path)
    return saved["contents"] if saved and saved["inputs"] == inputs else None


def write_cache(path: Path, contents: Contents, inputs: str = "") -> None:
    with suppress(UserError):  # a read-only workspace does without
        write_text(path, seal({"inputs": inputs, "contents": contents}) + "\n")


def cached(path: Path, inputs: str, compute: Callable[[], Contents]) -> Contents:
    if (contents := read_cache(path, inputs)) is None:
        write_cache(path, contents := compute(), inputs)
    return contents


def _spare(path: Path) -> Path:
    return path.with_name(f"{path.name}.spare")


def _bytes(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return b""
