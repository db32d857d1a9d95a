"""The `build-edges` stage: for each sentence, the edges between all its words and regions."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from .building import Contents, Job, Plan, build
from .edge_types import edge_type
from .errors import UserError
from .files import fingerprint
from .ragged import Ragged
from .runner import Runner, shared_model
from .shards import Shard, ShardSet
from .tables import Edges, Names, Words
from .vectors import MARKERS, VectorsResult, VectorTable, named_regions, update_vectors
from .words import vector_key
from .workspace import Workspace, choose

MAX_THREADS = 4  # each holds a shard in memory, and more would queue for the interpreter lock


@dataclass(frozen=True)
class EdgesResult:
    name: str
    examples: int
    built_examples: int
    """How many examples this call had to work on."""
    vectors: VectorsResult


def build_edges(
    type: str,
    *,
    model: str | Path | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> EdgesResult:
    """Cache every example's edges, first embedding any word or name that has no vector yet."""
    workspace = Workspace(workdir)
    workspace.corpus()  # fails before the lock would make the folder
    with workspace.writing() as digests:
        corpus, regions = named_regions(workspace)
        vectors, summary = update_vectors(workspace, corpus, regions, digests, type, model, device, scheduler)
        # Every job carries these, so without their lists of strings.
        cache = tuple(replace(shard, facts={"model_digest": vectors.model_digest}) for shard in vectors.shards)
        jobs = [
            Job(
                inputs=fingerprint(vectors.inputs, corpus_shard.digest(Words), region_shard.digest(Names)),
                make=partial(_contents, type, cache, corpus_shard, region_shard),
                size=sum(corpus_shard.facts["splits"].values()),
            )
            for corpus_shard, region_shard in zip(corpus.shards, regions.shards, strict=True)
        ]
        plan = Plan(
            workdir=workspace.root,
            folder=f"edges/{vectors.name}",
            store_kind=corpus.store_kind,
            settings=vectors.settings,
            inputs=_inputs(corpus, regions),
            jobs=jobs,
            unit="sentences",
        )
        edges, built = build(plan, Runner(scheduler, threads=min(os.cpu_count() or 1, MAX_THREADS)))
    return EdgesResult(edges.name, sum(job.size for job in jobs), built, summary)


def connect(type: str, table: VectorTable, words: Words, names: Names) -> Edges:
    """An example's nodes are: the start, its words, the separator, its image's regions, the end."""
    keys = [*MARKERS, *(word.lower() for word in words.words), *map(vector_key, names.names)]
    first_word, first_name = len(MARKERS), len(MARKERS) + len(words.words)
    start, separator, end = (Ragged.constant(row, len(words.word_ids)) for row in range(len(MARKERS)))
    word_rows = words.word_ids.look_up(np.arange(first_word, first_name))
    name_rows = names.name_ids.take(words.example_images).look_up(np.arange(first_name, len(keys)))
    nodes = Ragged.side_by_side([start, word_rows, separator, name_rows, end])
    return Edges(edge_type(type).connect(table[keys], nodes))


def open_edges(workspace: Workspace, corpus: ShardSet, regions: ShardSet, name: str | None, type: str) -> ShardSet:
    """The named edge set, or else the only one of that type ("any" allows all). Never stale."""
    candidates = [edges for edges in workspace.sets("edges") if name or type in ("any", edges.settings["type"])]
    if name is None:
        candidates = [edges for edges in candidates if edges.inputs == _inputs(corpus, regions)] or candidates
    command = f"vlg build-edges --type {'clip' if type == 'any' else type}"
    edges = choose(candidates, name, "--edges", f"The recipe needs edges that the workspace lacks. Run `{command}`.")
    if type not in ("any", edges.settings["type"]):
        raise UserError(f"The recipe needs {type} edges, and {edges.name} is of type {edges.settings['type']}.")
    check_current(edges, corpus, regions)
    return edges


def check_current(edges: ShardSet, corpus: ShardSet, regions: ShardSet) -> None:
    if edges.inputs != _inputs(corpus, regions):
        raise UserError(f"{edges.folder} is older than the dataset. Run `{command_for(edges.settings)}`.")


def edge_source(edges: ShardSet) -> dict[str, str]:
    """The set's settings, with what identifies its word model wherever the files are kept."""
    return {**edges.settings, "model_digest": edges.model_digest}


def command_for(settings: dict[str, str]) -> str:
    return f"vlg build-edges --type {settings['type']} --model {shlex.quote(settings['model'])}"


def edge_width(edge_sets: Sequence[ShardSet]) -> int:
    """The channels of an edge when the sets are used together."""
    return sum(edges.shards[0].facts["width"] for edges in edge_sets)


def _inputs(corpus: ShardSet, regions: ShardSet) -> str:
    return fingerprint(corpus.digest(Words), regions.digest(Names))


def _contents(type: str, vector_shards: tuple[Shard, ...], corpus_shard: Shard, region_shard: Shard) -> Contents:
    with shared_model(VectorTable, vector_shards) as table:
        pass  # only loading it needs the lock
    edges = connect(type, table, corpus_shard.read(Words), region_shard.read(Names))
    return [edges], {"width": edges.edges.values.shape[1], "model_digest": vector_shards[0].facts["model_digest"]}
