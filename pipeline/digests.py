"""Fingerprints of values, files and models, by which stale work is recognised."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .manifests import read_cache, write_cache

DIGEST_LENGTH = 16  # hex digits kept of a SHA-256


def fingerprint(*parts: object) -> str:
    """A short digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


class FileDigests:
    """Digests of users' files, remembered by size and time: a rerun reads nothing, and a `touch` changes nothing."""

    def __init__(self, cache: Path | None = None) -> None:
        self._cache = cache
        self._known: dict[str, list[Any]] = (cache and read_cache(cache)) or {}
        self._changed = False

    def __enter__(self) -> "FileDigests":
        return self

    def __exit__(self, *_: object) -> None:
        if self._cache and self._changed:
            write_cache(self._cache, self._known)

    def of_file(self, path: str | Path) -> str:
        status = os.stat(path)  # noqa: PTH116 - called per picture, and making a Path costs more than the call
        stamp = [status.st_size, status.st_mtime_ns]
        entry = self._known.get(str(path))
        if entry is None or entry[:2] != stamp:
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
            entry = self._known[str(path)] = [*stamp, digest]
            self._changed = True
        return entry[2]

    def of_model(self, name: str) -> str:
        """What identifies a model: the contents of a local file or folder, else its name on the hub."""
        path = Path(name)
        if path.is_file():
            return self.of_file(path)
        if path.is_dir():
            files = (file for file in path.rglob("*") if file.is_file())
            visible = [file for file in files if not any(part[0] == "." for part in file.relative_to(path).parts)]
            return fingerprint([self.of_file(file) for file in sorted(visible)])
        return name
