"""`ablate`: train and score several recipes over several seeds, and compare them with a baseline."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from ..model import Ablation, Evaluation, Recipe, evaluate, train
from ..model.data import Data
from ..model.ranks import Ranks
from ..model.refer.comparison import Trial, compare
from ..model.refer.recipes import CONTROLS, GRAPH_KEYS, TABLE_1, load_recipe
from ..model.runs import Run
from ..model.task_names import choose_task
from ..pipeline import UserError, build_edges, edge_sets
from ..pipeline.corpus import REFER
from ..pipeline.digests import fingerprint
from ..pipeline.edge_types import edge_type
from ..pipeline.errors import listing
from ..pipeline.manifests import write_manifest
from ..pipeline.progress import log
from ..pipeline.region_sets import open_regions
from ..pipeline.shards import ShardSet
from ..pipeline.workspace import Workspace, as_list
from ..report.ablation import write_ablation

SEEDS = 3


@dataclass(frozen=True)
class _Variant:
    """A row of the table, before it is trained."""

    source: str | Path
    settings: dict[str, object]
    recipe: Recipe


def ablate(
    recipes: Sequence[str | Path] = (),
    settings: Mapping[str, object] | None = None,
    *,
    vary: Mapping[str, Sequence[object]] | None = None,
    seeds: int = SEEDS,
    splits: Sequence[str] = ("val",),
    name: str | None = None,
    regions: str | None = None,
    clip_model: str | Path | None = None,
    glove_model: str | Path | None = None,
    exclude_images: Sequence[str] = (),
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Ablation:
    """The first row is the baseline. With no `recipes`, the rows are the paper's Table 1 and its controls.

    `settings` apply to every row, and `vary` makes a row for each of a key's values. Runs are ordinary ones, so
    repeating a call carries on where it stopped, and studies share the runs that they have in common.
    """
    workspace, settings, vary, splits = Workspace(workdir), dict(settings or {}), vary or {}, as_list(splits)
    if seeds < 1:
        raise UserError(f"--seeds must be at least 1, not {seeds}.")
    if "seed" in settings or "seed" in vary:
        raise UserError("A study sets the seed itself: --seeds N trains with the seeds from 0 to N - 1.")
    if name is not None and not re.fullmatch(r"\w[\w .+-]*", name):
        raise UserError(f"{name!r} cannot name a study. Use letters, digits, dots and dashes.")
    variants = _variants(as_list(recipes) or [*TABLE_1, *CONTROLS], settings, vary)
    corpus = workspace.corpus()
    choose_task(corpus, REFER)
    region_set = open_regions(workspace, corpus, regions)
    for split in ("train", *splits):
        Data(corpus, region_set, ()).require(split)
    # Before any training, so that a model that cannot be had does not stop the study hours in.
    edges = _build_edges(workspace, region_set, variants, {"clip": clip_model, "glove": glove_model}, device)

    shared: dict[str, Any] = {
        "regions": region_set.name,
        "workdir": workspace.root,
        "device": device,
        "precision": precision,
    }
    trials: dict[str, list[Trial]] = {row: [] for row in variants}
    with Ranks.from_environment().connected(device):
        for number, (seed, row) in enumerate(product(range(seeds), variants), start=1):
            log.info("\nRun %d of %d: %s, seed %d.", number, seeds * len(variants), row, seed)
            variant = variants[row]
            own_edges = [edges[type] for type in _edge_types(variant.recipe)]
            seeded = variant.settings | {"seed": seed}
            trained = train(variant.source, seeded, edges=own_edges, exclude_images=exclude_images, **shared)
            evaluation = evaluate(trained.run, splits=splits, **shared)
            assert isinstance(evaluation, Evaluation)
            trials[row].append((trained, evaluation))

    scored = [own[0][1] for own in trials.values()]
    rows = compare(dict(trials), baseline=next(iter(variants)))
    name = name or f"study-{fingerprint([row.runs for row in rows], splits)[:8]}"
    study = Ablation(
        name=name,
        folder=str(workspace.root / "ablations" / name),
        dataset=scored[0].dataset,
        boxes=scored[0].boxes,
        detector_trained_on_coco=scored[0].detector_trained_on_coco,
        backbone=scored[0].backbone,
        edge_models=list(dict.fromkeys(model for score in scored for model in score.edge_models)),
        settings={key: str(value) for key, value in settings.items()},
        seeds=list(range(seeds)),
        baseline=rows[0].name,
        rows=rows,
    )
    if Ranks.from_environment().leads:
        Run.named(workspace, study.best_run()).mark_latest()
        write_ablation(study)
        write_manifest(Path(study.folder) / "study.json", asdict(replace(study, folder=".")))
    return study


def _variants(
    sources: Sequence[str | Path], settings: dict[str, object], vary: Mapping[str, Sequence[object]]
) -> dict[str, _Variant]:
    if both := [key for key in vary if key in settings]:
        raise UserError(f"{listing(both)} cannot be both set and varied.")
    if empty := [key for key, values in vary.items() if isinstance(values, str) or not values]:
        raise UserError(f"Give a list of values to vary {listing(empty)} over.")
    variants: dict[str, _Variant] = {}
    for source, values in product(sources, product(*vary.values())):
        varied = dict(zip(vary, values, strict=True))
        own = settings | varied
        name, recipe = load_recipe(source, own)
        if recipe.graph == "none":  # one run serves, whatever is set for the graph
            own, varied = (
                {key: value for key, value in keys.items() if key not in GRAPH_KEYS} for keys in (own, varied)
            )
            recipe = load_recipe(source, own)[1]
        label = " ".join([name, *(f"{key}={value}" for key, value in varied.items())])
        if variants.setdefault(label, _Variant(source, own, recipe)).recipe != recipe:
            raise UserError(f"Two different recipes are both called {name}. Rename {source}.")
    return variants


def _edge_types(recipe: Recipe) -> tuple[str, ...]:
    return () if recipe.graph == "none" else recipe.edge_types


def _build_edges(
    workspace: Workspace,
    regions: ShardSet,
    variants: dict[str, _Variant],
    models: dict[str, str | Path | None],
    device: str,
) -> dict[str, str]:
    """The name of an up-to-date edge set for each type that some row needs."""
    names = {}
    for wanted in dict.fromkeys(type for variant in variants.values() for type in _edge_types(variant.recipe)):
        type = _any_type(workspace, regions, models) if wanted == edge_sets.ANY else wanted
        kind = edge_type(type).vectors
        model = kind and (models[kind] or _model_in_use(workspace, type, kind))
        try:
            built = build_edges(
                type, model=model, regions=regions.name, workdir=workspace.root, device=device, wait=True
            )
        except UserError as error:
            raise UserError(re.sub(r"(?<= )--model\b(?![^`]*`)", f"--{kind}-model", str(error))) from error
        names[wanted] = built.name
    return names


def _any_type(workspace: Workspace, regions: ShardSet, models: dict[str, str | Path | None]) -> str:
    """That of a model that was named, else of edges that exist; CLIP's if both or neither."""
    given = [kind for kind, model in models.items() if model]
    existing = [edges.settings["type"] for edges in edge_sets.sets_on(workspace, regions)]
    return next((type for type in edge_sets.WORD_TYPES if type in (given or existing)), edge_sets.WORD_TYPES[0])


def _model_in_use(workspace: Workspace, type: str, kind: str) -> str | None:
    """The model behind the workspace's edges of that type, or else of their kind. None leaves the default."""
    for types in ([type], [kind]):
        sets = workspace.sets("edges")
        found = sorted({edges.settings["model"] for edges in sets if edges.settings["type"] in types})
        if len(found) > 1:
            raise UserError(f"The workspace has {kind} edges from {listing(found)}. Choose one with --{kind}-model.")
        if found:
            return found[0]
    return None
