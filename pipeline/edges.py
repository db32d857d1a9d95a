"""The `build-edges` stage: for each sentence, the edges between all its words and regions."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from .building import Contents, Job, Plan, build
from .crops import update_crops
from .digests import fingerprint
from .edge_sets import edge_inputs, tables_read
from .edge_types import Ingredients, edge_type
from .errors import UserError
from .region_sets import candidates_label, open_candidates
from .runner import Runner, shared_model
from .shards import Shard
from .tables import Boxes, Edges, Features, Names, Words
from .vectors import VectorsResult, VectorTable, update_vectors, word_model
from .workspace import Workspace

MAX_THREADS = 4  # each holds a shard in memory, and more would queue for the interpreter lock


@dataclass(frozen=True)
class EdgesResult:
    name: str
    examples: int
    built_examples: int
    """How many examples this call had to work on."""
    vectors: VectorsResult | None
    """None for edges that need no word vectors."""


def build_edges(
    type: str,
    *,
    model: str | Path | None = None,
    regions: str | None = None,
    images: str | Path | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    wait: bool = False,
) -> EdgesResult:
    """Cache every example's edges, first embedding any word, name or crop that has no vector yet.

    With `wait`, another command that is writing to the workspace is waited for.
    """
    kind, workspace = edge_type(type), Workspace(workdir)
    if model and not kind.vectors:
        raise UserError(f"Edges of type {type} come from the boxes alone. Leave out --model.")
    workspace.corpus()  # fails before the lock would make the folder
    with workspace.writing(wait) as digests:
        corpus, candidates = open_candidates(workspace, regions)
        name, settings, model_digest = type + candidates_label(candidates), {"type": type, "model": None}, "none"
        cache, crops, summary = (), [None] * len(corpus.shards), None
        if kind.vectors:
            chosen = word_model(kind.vectors, model, digests, device)
            vectors, summary = update_vectors(workspace, corpus, candidates, kind.vectors, chosen, scheduler)
            name = type + vectors.name.removeprefix(kind.vectors) + candidates_label(candidates)
            settings["model"] = chosen.name
            # Which vector a shuffle gives a word depends on all the others.
            model_digest = vectors.digest() if kind.shuffled else chosen.digest
            cache = tuple(replace(shard, facts={}) for shard in vectors.shards)  # every job carries these
            if kind.reads_crops:
                crops = update_crops(workspace, corpus, candidates, digests, chosen, name, images, scheduler).shards

        from_corpus, from_regions = tables_read(type)
        jobs = [
            Job(
                inputs=fingerprint(
                    model_digest, own.digest(*from_corpus), boxes.digest(*from_regions), cropped and cropped.digest()
                ),
                make=partial(_contents, type, model_digest, cache, own, boxes, cropped),
                size=sum(own.facts["splits"].values()),
            )
            for own, boxes, cropped in zip(corpus.shards, candidates.shards, crops, strict=True)
        ]
        plan = Plan(
            workdir=workspace.root,
            folder=f"edges/{name}",
            store_kind=corpus.store_kind,
            settings={**settings, "boxes": candidates.settings["boxes"]},
            inputs=edge_inputs(type, corpus, candidates),
            jobs=jobs,
            unit="sentences",
        )
        edges, built = build(plan, Runner(scheduler, threads=min(os.cpu_count() or 1, MAX_THREADS)))
    return EdgesResult(edges.name, sum(job.size for job in jobs), built, summary)


def _contents(
    type: str, model_digest: str, cache: tuple[Shard, ...], corpus: Shard, regions: Shard, crops: Shard | None
) -> Contents:
    kind = edge_type(type)

    def look_up(strings: list[str]) -> np.ndarray:
        with shared_model(VectorTable, cache, kind.shuffled) as table:
            return table.look_up(strings)

    tables = corpus.read(Words), regions.read(Boxes), regions.read(Names)
    edges = kind.connect(Ingredients(*tables, look_up, crops and crops.read(Features).features))
    return [Edges(edges)], {"width": edges.values.shape[1], "model_digest": model_digest}
