"""`status`: what a workspace holds, what of it is stale, and what to run next."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from ..pipeline import edge_sets
from ..pipeline.corpus_facts import is_refer, split_sizes
from ..pipeline.errors import UserError
from ..pipeline.manifests import read_manifest
from ..pipeline.origins import begun_command, command_of
from ..pipeline.region_sets import feature_width, staleness
from ..pipeline.shards import MANIFEST, ShardSet
from ..pipeline.workspace import CORPUS, Workspace, is_locked
from .runs import Run

CURRENT, STALE, UNFINISHED, TRAINING, FAILED = "current", "stale", "unfinished", "training", "failed"
CACHES = "detections", "vectors", "crops"


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    bytes: int
    """Inside the workspace. Shards in an object store do not count."""
    state: str
    detail: str
    mend: str | None = None
    """The command that brings it up to date."""


@dataclass(frozen=True)
class Status:
    workdir: str
    dataset: str | None
    splits: dict[str, int]
    bytes: int
    items: list[Item]
    next: str
    """The command to run next."""


def status(*, workdir: str | Path | None = None) -> Status:
    """It opens no shard and loads no model."""
    workspace = Workspace(workdir)
    corpus, items, splits = ShardSet.open(workspace.root, CORPUS), [], {}
    if corpus:
        splits, images = split_sizes(corpus), len(corpus.gathered("image_ids"))
        detail = f"{images:,} images, {sum(splits.values()):,} sentences, {corpus.store_kind}"
        items += [_set_item(corpus, detail, None, "vlg extract-rois DATA"), *_set_items(workspace, corpus)]
    runs = [Run(folder) for folder in sorted(workspace.root.glob("runs/*")) if Run(folder).exists()]
    items += [_run_item(run, corpus) for run in runs]
    for study in sorted(workspace.root.glob("ablations/*/study.json")):
        rows = len(read_manifest(study)["rows"])
        items.append(Item("ablation", study.parent.name, _size(study.parent), CURRENT, f"{rows} rows"))

    def complete(command: str | None) -> str | None:
        return command and command + (f" --workdir {shlex.quote(str(workdir))}" if workdir else "")

    return Status(
        workdir=str(workspace.root),
        dataset=corpus and corpus.settings["dataset"],
        splits=splits,
        bytes=_size(workspace.root),
        items=[replace(item, mend=complete(item.mend)) for item in items],
        next=str(complete(_next(workspace, items, splits))),
    )


def _set_items(workspace: Workspace, corpus: ShardSet) -> list[Item]:
    items, region_sets = [], workspace.sets("regions")
    problems = {regions.name: staleness(workspace, corpus, regions) for regions in region_sets}
    for regions in region_sets:
        count = sum(shard.facts["regions"] for shard in regions.shards)
        detail = f"{count:,} regions, {feature_width(regions):,} features, boxes: {regions.settings['boxes']}"
        items.append(_set_item(regions, detail, problems[regions.name], command_of(regions)))
    for edges in workspace.sets("edges"):
        own = [regions for regions in region_sets if regions.settings["boxes"] == edges.settings["boxes"]]
        is_current = any(edge_sets.is_current(edges, corpus, regions) and not problems[regions.name] for regions in own)
        command = edge_sets.command_for(edges.settings, own[0]) if own else None
        detail = f"from {edges.settings['model'] or 'the boxes'}"
        items.append(_set_item(edges, detail, None if is_current else "older than the dataset", command))
    items += [_set_item(cache, "a cache", None, None) for kind in CACHES for cache in workspace.sets(kind)]
    for folder in sorted(path for kind in ("regions", "edges", *CACHES) for path in workspace.root.glob(f"{kind}/*/")):
        if not (folder / MANIFEST).exists() and any(folder.iterdir()):
            items.append(Item(folder.parent.name, folder.name, _size(folder), UNFINISHED, "repeat its command"))
    return items


def _set_item(shards: ShardSet, detail: str, problem: str | None, mend: str | None) -> Item:
    if not problem and None in shards.shards[0].store.stamps([shard.name for shard in shards.shards]):
        problem = "missing shards"
    if not problem and shards.is_doubted():
        problem = "damaged shards"
    kind, size = shards.folder.partition("/")[0], _size(shards.workdir / shards.folder)
    name = shards.settings["dataset"] if kind == CORPUS else shards.name
    return Item(kind, name, size, STALE, problem, mend) if problem else Item(kind, name, size, CURRENT, detail)


def _run_item(run: Run, corpus: ShardSet | None) -> Item:
    state, detail = CURRENT, "imported"
    if run.result.exists():
        result = read_manifest(run.result)
        accuracy = "" if result["val_score"] is None else f", val {result['metric']} {result['val_score']:.2f}"
        detail = f"{result['steps']:,} steps{accuracy}" + " (not held out)" * bool(result["val_images_trained_on"])
        if corpus and run.manifest()["corpus_inputs"] != corpus.inputs:
            state, detail = STALE, f"{detail}; trained before the dataset changed"
    elif "recipe" in run.manifest():
        last = [{"step": 0}, *run.read_metrics()][-1]
        state = TRAINING if is_locked(run.folder) else FAILED if last.get("diverged") else UNFINISHED
        detail = f"reached step {last['step']:,}" + ", where its loss stopped being finite" * (state == FAILED)
    mend = run.command() if state == UNFINISHED else None
    return Item("run", run.name, _size(run.folder), state, detail, mend)


def _next(workspace: Workspace, items: list[Item], splits: dict[str, int]) -> str:
    def current(kind: str) -> list[Item]:
        return [item for item in items if item.kind == kind and item.state == CURRENT]

    def mend(kind: str) -> str | None:
        return next((item.mend for item in items if item.kind == kind and item.mend), None)

    if not current("regions") or not current(CORPUS):
        regions = workspace.sets("regions")
        return mend("regions") or (
            command_of(regions[0]) if regions else begun_command(workspace) or "vlg extract-rois DATA"
        )
    choice = f" --regions {shlex.quote(current('regions')[0].name)}" * (len(current("regions")) > 1)
    if command := mend("edges") or mend("run"):
        return command
    try:
        latest = Run.find(workspace, None)
    except UserError:
        if is_refer(workspace.corpus()) and all(item.name.startswith("spatial") for item in current("edges")):
            return f"vlg build-edges --type clip{choice}"
        return f"vlg train{choice}" if "train" in splits else "vlg eval --run PATH"
    scored = any(workspace.root.joinpath("predictions", latest.name).glob("*.jsonl"))
    split = "" if "val" in splits or not splits else f" --split {shlex.quote(min(splits))}"
    return ("vlg report" if scored else "vlg eval") + split


def _size(folder: Path) -> int:
    """A file with several hard links counts once."""
    files = (os.lstat(Path(root, name)) for root, _, names in os.walk(folder) for name in names)
    return sum({(file.st_dev, file.st_ino): file.st_size for file in files}.values())
