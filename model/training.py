"""`train`: find the data and the run, and do whatever of it is left."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..pipeline.corpus import REFER
from ..pipeline.digests import fingerprint
from ..pipeline.errors import UserError, listing
from ..pipeline.files import remove_partials
from ..pipeline.hub import model_name
from ..pipeline.manifests import read_manifest, write_manifest
from ..pipeline.progress import log
from ..pipeline.tables import Refs
from ..pipeline.workspace import Workspace, as_list, locked
from .base_recipe import BaseRecipe, load_among
from .checkpoints import checksum_of, load_if_whole
from .data import Data
from .ranks import Ranks
from .runs import Run
from .selection import Selection, excluded_images, images_among
from .task_names import choose_task, recipes_of

SECONDS_PER_CHECKPOINT = 300


@dataclass(frozen=True)
class TrainingResult:
    run: str
    folder: str
    parameters: int
    steps: int
    seconds: float
    best_step: int
    task: str
    metric: str
    val_score: float | None
    """That metric for the best checkpoint, in percent; None with no val split."""
    val_images_trained_on: int
    """How many val images the run or its ancestors trained on. Any make that accuracy too high."""
    left_out: dict[str, int]
    """Training sentences that were not used, by reason."""


def train(
    recipe: str | Path = "default",
    settings: Mapping[str, object] | None = None,
    *,
    task: str | None = None,
    run: str | None = None,
    regions: str | None = None,
    edges: Sequence[str] = (),
    also: Sequence[str | Path] = (),
    exclude_images: Sequence[str] = (),
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    workers: int | None = None,
    checkpoint_every: float = SECONDS_PER_CHECKPOINT,
) -> TrainingResult:
    """Train a named recipe or a recipe file, with `settings` on top. Repeating a call resumes its run."""
    workspace, ranks = Workspace(workdir), Ranks.from_environment()
    task, also = choose_task(workspace.corpus(), task), as_list(also)
    begun = _manifest_if_begun(Run.named(workspace, run)) if run else {}
    # A run that has begun seldom needs what it started from, which may be gone.
    recipe_name, chosen = load_among(recipes_of(task), recipe, settings or {}, begun.get("recipe", {}).get("encoder"))
    if also and task != "pretrain":
        raise UserError("--also adds other workspaces' data to pre-training. Give --task pretrain, or leave it out.")
    if edges and task != REFER:
        raise UserError(f"The task {task} uses no edges. Leave out --edges.")
    if task == REFER:
        data, first_refs = Data.for_recipe(workspace, chosen, regions, as_list(edges)), chosen.train_refs
    else:
        data, first_refs = Data.for_oscar(workspace, regions, also), None
    data.require("train")
    with workspace.digests() as digests:
        excluded = excluded_images(workspace, as_list(exclude_images), digests)
    start = begun["start_digest"] if begun else _start_of(workspace, chosen)[1]

    def find_parent() -> Run | None:
        parent, digest = _start_of(workspace, chosen)
        if digest != start and (begun or parent):
            raise UserError(f"{chosen.init or chosen.encoder}, which the run starts from, has changed.")
        return parent

    origin = {
        "task": task,
        "recipe": chosen.as_dict(),
        "precision": precision,
        "start_digest": start,
        "data_digest": fingerprint(data.digest(), first_refs and data.corpus.digest(Refs)),
        "excluded_digest": fingerprint(sorted(excluded)),
    }
    label = recipe_name if task == REFER else f"{task}-{recipe_name}"
    target = Run.named(workspace, run or f"{label}-{fingerprint(origin)[:8]}")

    with locked(target.folder) if ranks.leads else nullcontext():
        if target.exists():
            _check_same_run(target, origin)
        if (result := _result_if_whole(target)) and load_if_whole(target.best):
            log.info("The run %s has already finished.", target.name)
            target.mark_latest()
            return TrainingResult(target.name, str(target.folder), **result)

        from ..pipeline.hardware import Hardware
        from .oscar.session import OscarSession
        from .refer.session import ReferSession

        if ranks.leads:
            remove_partials(target.folder)
        common = data, Hardware.choose(device, precision), ranks, workers
        session = ReferSession(*common) if task == REFER else OscarSession(task, *common)
        origin["options"] = _options(task, data, also, as_list(exclude_images), precision)
        origin["corpus_inputs"] = data.corpus.inputs
        origin["trained_on"] = data.sources()
        selection = Selection.of(data, first_refs, excluded, getattr(chosen, "self_critical", False))
        if selection.left_out:
            log.info(selection.summary())
        elif excluded:
            log.info("None of the %s excluded images is in the split train.", f"{len(excluded):,}")
        standing, parameters = session.train(target, chosen, selection, origin, find_parent, checkpoint_every)
        figures: dict[str, Any] = {
            "parameters": parameters,
            "steps": standing.step,
            "seconds": round(standing.seconds, 1),
            "best_step": standing.best_step,
            "task": task,
            "metric": chosen.metric,
            "val_score": standing.best_score,
            "val_images_trained_on": images_among(data, "val", target.images()),
            "left_out": selection.left_out,
        }
        if ranks.leads:
            target.previous.unlink(missing_ok=True)
            write_manifest(target.result, figures)
            target.mark_latest()
    return TrainingResult(target.name, str(target.folder), **figures)


def _result_if_whole(run: Run) -> dict[str, Any] | None:
    try:
        return read_manifest(run.result) if run.result.exists() else None
    except UserError:
        log.warning("%s cannot be read, so it is made again.", run.result)
        return None


def _manifest_if_begun(run: Run) -> dict[str, Any]:
    if not run.exists() and any(run.folder.glob("*.safetensors")):
        raise UserError(f"{run.folder} holds weights but no run.json. Restore that, or give another --run.")
    return run.manifest() if run.last.exists() else {}


def _start_of(workspace: Workspace, recipe: BaseRecipe) -> tuple[Run | None, str]:
    """The run that the recipe starts from, if any, and what identifies the starting weights."""
    if recipe.init:
        (parent := Run.find(workspace, recipe.init)).require_best()
        return parent, checksum_of(parent.best, parent.mend())
    with workspace.digests() as digests:
        return None, digests.of_model(model_name(recipe.encoder))


def _options(task: str, data: Data, also: Sequence[str | Path], exclude_images: list[str], precision: str) -> list[str]:
    """Those that, beside its name and recipe, carry on with the run."""
    options = [("--regions", data.regions.name), *(("--edges", edges.name) for edges in data.edge_sets)]
    options += [("--exclude-images", str(Path(given).expanduser().absolute())) for given in exclude_images]
    options += [("--task", task), *(("--also", str(Workspace(other).root)) for other in also)]
    options += [("--precision", precision)] * (precision != "auto")
    return [word for option in options for word in option]


def _check_same_run(run: Run, origin: dict[str, Any]) -> None:
    saved = run.manifest()
    if "recipe" not in saved:
        raise UserError(f"The run {run.name} is an imported checkpoint. To start from it, give --set init={run.name}.")
    differences = [key for key, value in origin["recipe"].items() if saved["recipe"].get(key) != value]
    differences += [label for key, label in _ORIGINS.items() if saved[key] != origin[key]]
    if differences:
        raise UserError(f"The run {run.name} exists, and differs in: {listing(differences)}. Give another --run.")


_ORIGINS = {
    "task": "the task",
    "precision": "--precision",
    "start_digest": "the starting weights",
    "data_digest": "the data",
    "excluded_digest": "--exclude-images",
}
