"""`report`: score a run if it has not been, and write the page about it or about an ablation."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..model import Ablation, TaskEvaluation, evaluate
from ..model.runs import Run
from ..pipeline.digests import FileDigests
from ..pipeline.errors import UserError, listing
from ..pipeline.files import out_path, write_text
from ..pipeline.manifests import read_manifest
from ..pipeline.origins import picture_places
from ..pipeline.pictures import find_album
from ..pipeline.progress import log
from ..pipeline.workspace import Workspace
from ..report.page import Pictures, Report, render
from ..report.task_page import render_task

if TYPE_CHECKING:
    from PIL.Image import Image


def report(
    *,
    run: str | Path | None = None,
    ablation: str | None = None,
    splits: Sequence[str] = (),
    regions: str | None = None,
    images: str | Path | None = None,
    out: str | Path | None = None,
    beams: int | None = None,
    constrained: bool = False,
    shortlist: int | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Report:
    """By default about the run last trained, on val. An ablation's page goes on to its best row's first run."""
    workspace = Workspace(workdir)
    if run and ablation:
        raise UserError("Give --run or --ablation, not both.")
    out = out_path(out, ".html", ".htm")
    if study := _find_study(workspace, ablation) if ablation else None:
        splits = splits or list(study.rows[0].splits)
        runs = {row.name: Run.find(workspace, row.runs[0]) for row in study.rows}
        best = Run.find(workspace, study.best_run())
        title, default = f"Ablation {study.name}", Path(study.folder, "report.html")
    else:
        best = Run.find(workspace, run)
        runs = {best.name: best}
        title, default = f"Run {best.name}", workspace.root / "reports" / f"{best.name}.html"

    pictures = dataset_pictures(workspace, images)
    shared: dict[str, Any] = {"regions": regions, "workdir": workspace.root, "device": device, "precision": precision}
    scored = evaluate(
        best.folder, splits=splits or ["val"], beams=beams, constrained=constrained, shortlist=shortlist, **shared
    )
    curves = {name: own.read_metrics() for name, own in runs.items()}
    shown = best.manifest().get("recipe", {}), curves, pictures
    if isinstance(scored, TaskEvaluation):
        page, blanks = render_task(title, scored, *shown)
    else:
        page, blanks = render(title, scored, *shown, study)
    path = out or default
    write_text(path, page)
    return Report(str(path), title, blanks)


def dataset_pictures(workspace: Workspace, images: str | Path | None) -> Pictures:
    """A workspace can do without its pictures, so only ones that were asked for by name must be there."""
    try:
        album = find_album(workspace.corpus().gathered("file_names"), picture_places(workspace, images), FileDigests())
    except UserError as error:
        if images:
            raise
        log.info("%s Until then, boxes are drawn on a blank.", error)
        return lambda *_: None

    def picture(file_name: str, size: Sequence[float]) -> "Image | None":
        with suppress(UserError):
            return album.open(file_name, size)
        return None

    return picture


def _find_study(workspace: Workspace, name: str) -> Ablation:
    for folder in (workspace.root / "ablations" / name, Path(name).expanduser()):
        if (folder / "study.json").is_file():
            return Ablation.from_dict(read_manifest(folder / "study.json") | {"folder": str(folder.resolve())})
    names = sorted(study.parent.name for study in workspace.root.glob("ablations/*/study.json"))
    offer = f"The workspace has: {listing(names)}." if names else "Run `vlg ablate` first."
    raise UserError(f"There is no ablation {name}. {offer}")
