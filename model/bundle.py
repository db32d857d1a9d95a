"""What a run needs for a new photograph besides its weights, kept in its folder so that the folder can travel."""

import shutil
from pathlib import Path

import numpy as np

from ..pipeline.digests import FileDigests
from ..pipeline.edge_types import edge_type
from ..pipeline.errors import UserError
from ..pipeline.files import atomically, link_or_copy, remove_partials
from ..pipeline.manifests import has_manifest, read_manifest, write_manifest
from ..pipeline.progress import log
from ..pipeline.vectors import VectorTable, count_strings
from ..pipeline.workspace import Workspace, locked
from . import checkpoints
from .data import Data
from .runs import Run


def pack(run: Run, workspace: Workspace, data: Data) -> None:
    """Models from a hub are known by name. Those from the user's own files are copied."""
    sources = data.sources()
    for folder in ("models", "vectors"):
        remove_partials(run.folder / folder)
    regions, detector = sources["regions"], sources["regions"].get("detector")
    models = [(regions["backbone"], regions["backbone_digest"])]
    models += [(detector["name"], detector["digest"])] if detector else []
    for edges in sources["edges"]:
        if (kind := edge_type(edges["type"])).vectors and not kind.shuffled:
            models.append((edges["model"], edges["model_digest"]))
            _save_vectors(run, workspace, kind.vectors, edges["model_digest"])
    for name, digest in models:
        if Path(name).is_absolute():
            with locked(workspace.root / "models", wait=True):  # several runs may begin at once
                _copy_model(run, workspace, Path(name), digest)
    names = sorted(count_strings(data.corpus, data.regions)[1])
    write_manifest(run.folder / "names.json", {"names": names, "categories": data.corpus.settings["categories"]})


def model_of(run: Run, name: str, digest: str) -> str:
    """The run's own copy of a model, or else its hub name."""
    if copies := [copy for copy in (run.folder / "models").glob("*/*") if copy.parent.name == digest]:
        if FileDigests().of_model(str(copies[0])) != digest:
            raise UserError(f"{copies[0]} is damaged. Copy {name} over it.")
        return str(copies[0])
    if Path(name).is_absolute() and FileDigests().of_model(name) != digest:
        raise UserError(f"The run {run.name} was trained with {name}, which is gone or has changed. Put it back.")
    return name


def known_names(run: Run) -> list[str]:
    """The category names in its training data."""
    return read_manifest(run.folder / "names.json")["names"]


def known_categories(run: Run) -> dict[str, str]:
    """Its dataset's names by id. An imported run has none."""
    path = run.folder / "names.json"
    return read_manifest(path)["categories"] if has_manifest(path) else {}


def known_vectors(run: Run, digest: str) -> dict[str, np.ndarray]:
    """Those of the training data's words and names, so that most phrases need no word model."""
    saved = checkpoints.load_if_whole(_vectors_path(run, digest))
    return dict(zip(saved[1]["strings"], saved[0]["vectors"], strict=True)) if saved else {}


def _vectors_path(run: Run, digest: str) -> Path:
    return run.folder / "vectors" / f"{digest.replace('/', '--')}.safetensors"


def _save_vectors(run: Run, workspace: Workspace, kind: str, digest: str) -> None:
    from safetensors.numpy import save_file

    for cache in workspace.sets("vectors"):
        if (cache.settings["type"], cache.model_digest) == (kind, digest):
            strings = cache.gathered("strings")
            vectors = {"vectors": VectorTable(cache.shards).look_up(strings)}
            checkpoints.save(save_file, _vectors_path(run, digest), vectors, {"strings": strings})


def _copy_model(run: Run, workspace: Workspace, path: Path, digest: str) -> None:
    """The workspace holds one copy, and its runs hard links to that."""
    shared = workspace.root / "models" / digest
    if not shared.exists():
        remove_partials(shared.parent)
        with workspace.digests() as digests:
            if digests.of_model(str(path)) != digest:
                log.info("%s is gone or has changed, so this run will not be able to read new photographs.", path)
                return
        with atomically(shared) as partial:
            partial.mkdir()
            if path.is_dir():
                hidden = shutil.ignore_patterns(".*")
                shutil.copytree(path, partial / path.name, ignore=hidden, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(path, partial / path.name)
    if not (own := run.folder / "models" / digest).exists():
        with atomically(own) as partial:
            shutil.copytree(shared, partial, copy_function=link_or_copy)
