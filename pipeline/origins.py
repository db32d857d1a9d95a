"""Where a workspace's data came from, so that later commands find the pictures and notice edits."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from .corpus import Source
from .digests import FileDigests
from .errors import UserError
from .manifests import has_manifest, read_cache, read_manifest, write_cache, write_manifest
from .pictures import Album
from .shards import ShardSet
from .workspace import CORPUS, Workspace

ORIGIN, BEGUN = "origin.json", "begun.json"


def _pin(workspace: Workspace, path: Path) -> list[str]:
    """Both ways, so that it is found after the workspace has moved, with the path or without it."""
    absolute = os.path.abspath(path)  # noqa: PTH100 - links are left as they are
    return [os.path.relpath(absolute, workspace.root)] * (Path(absolute).drive == workspace.root.drive) + [absolute]


def _find(workspace: Workspace, pin: list[str]) -> Path | None:
    paths = (Path(os.path.normpath(workspace.root / place)) for place in pin)
    return next((path for path in paths if path.exists()), None)


def remember_dataset(workspace: Workspace, source: Source, album: Album | None, digests: FileDigests) -> None:
    """With no `album`, pictures were not needed, and any that were found before are not forgotten."""
    path = workspace.root / CORPUS / ORIGIN
    before = read_manifest(path)["pictures"] if has_manifest(path) and not album else []
    places = [_pin(workspace, place) for place in ([album.path] if album else source.picture_folders)]
    pictures = before + [place for place in places if place not in before]
    write_manifest(path, {"files": _pinned(workspace, source.files, digests), "pictures": pictures})


def remember_regions(
    workspace: Workspace,
    regions: ShardSet,
    command: Sequence[str | Path],
    files: Sequence[Path],
    picture_digests: Mapping[str, str],
    digests: FileDigests,
) -> None:
    origin = {
        "command": _pinned_words(workspace, command),
        "files": _pinned(workspace, files, digests),
        "pictures": picture_digests,
    }
    write_manifest(workspace.root / regions.folder / ORIGIN, origin)
    (workspace.root / CORPUS / BEGUN).unlink(missing_ok=True)


def remember_begun(workspace: Workspace, command: Sequence[str | Path]) -> None:
    write_cache(workspace.root / CORPUS / BEGUN, {"command": _pinned_words(workspace, command)})


def begun_command(workspace: Workspace) -> str | None:
    """The last `extract-rois`, if it did not finish."""
    saved = read_cache(workspace.root / CORPUS / BEGUN)
    return _command(workspace, saved["command"]) if saved else None


def _pinned_words(workspace: Workspace, command: Sequence[str | Path]) -> list[str | list[str]]:
    return [_pin(workspace, word) if isinstance(word, Path) else word for word in command]


def _command(workspace: Workspace, words: list[str | list[str]]) -> str:
    return shlex.join(word if isinstance(word, str) else str(_find(workspace, word) or word[-1]) for word in words)


def _pinned(workspace: Workspace, files: Sequence[Path], digests: FileDigests) -> list[list[object]]:
    return [[_pin(workspace, file), digests.of_file(file)] for file in files]


def picture_places(workspace: Workspace, images: str | Path | None) -> list[Path]:
    """`images` if it is given, else where `extract-rois` found the pictures or would have looked."""
    if images:
        return [Path(images).expanduser()]
    path = workspace.root / CORPUS / ORIGIN
    pins = read_manifest(path)["pictures"] if has_manifest(path) else []
    if not (places := [place for pin in pins if (place := _find(workspace, pin))]):
        raise UserError("The pictures are no longer where they were. Give their folder with --images.")
    return places


def command_of(regions: ShardSet) -> str:
    """The `extract-rois` that made the set, and that brings it up to date."""
    path = regions.workdir / regions.folder / ORIGIN
    if not has_manifest(path):
        return "vlg extract-rois DATA"
    return _command(Workspace(regions.workdir), read_manifest(path)["command"])


def edited_since(workspace: Workspace, regions: ShardSet, digests: FileDigests) -> list[str]:
    """The annotation files and pictures that have changed since the set was made. Absent ones have not."""
    paths = [workspace.root / folder / ORIGIN for folder in (CORPUS, regions.folder)]
    if not all(map(has_manifest, paths)):
        return []
    dataset, own = map(read_manifest, paths)
    files = ((_find(workspace, pin), digest) for pin, digest in (*dataset["files"], *own["files"]))
    edited = [str(file) for file, digest in files if file and digests.of_file(file) != digest]
    if own["pictures"] and (folder := _find(workspace, dataset["pictures"][0])):
        album = Album(folder)
        edited += [
            name for name, digest in own["pictures"].items() if album.digest(name, digests) not in (digest, None)
        ]
    return edited
