"""The `embed` stage: a growing cache with one vector for each word and category name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from .building import Contents, Job, Plan, build
from .candidates import percent
from .corpus import UNNAMED
from .edge_types import edge_type
from .errors import UserError
from .files import FileDigests, fingerprint, read_manifest, write_manifest
from .hub import model_name, short_name
from .ragged import Ragged
from .regions import NO_REGIONS, is_current
from .runner import Runner
from .shards import Shard, ShardSet
from .tables import Names, Vectors, Words
from .word_models import WordModel
from .words import vector_key
from .workspace import Workspace

# The strings that the authors look up for the nodes with no word. No word's key has capitals, so none collides.
MARKERS = "CLS", "SEP", "END"
STRINGS_PER_SHARD = 8192


@dataclass(frozen=True)
class VectorsResult:
    type: str
    model: str
    width: int
    strings: int
    embedded_strings: int
    """How many strings this call had to embed."""
    out_of_vocabulary: float
    """The percentage of the sentences' words that the model has no vector for."""
    unknown_words: list[str]
    """The commonest ten of them."""
    unknown_names: list[str]


def embed(
    type: str,
    *,
    model: str | Path | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> VectorsResult:
    """Cache a vector for every word and category name in the workspace that has none yet."""
    workspace = Workspace(workdir)
    workspace.corpus()  # fails before the lock would make the folder
    with workspace.writing() as digests:
        corpus, regions = named_regions(workspace)
        return update_vectors(workspace, corpus, regions, digests, type, model, device, scheduler)[1]


def named_regions(workspace: Workspace) -> tuple[ShardSet, ShardSet]:
    """The corpus, and a region set to take names from. With annotated boxes, every current one has the same."""
    corpus = workspace.corpus()
    if not any(shard.facts["splits"] for shard in corpus.shards):
        raise UserError(f"The dataset {corpus.settings['dataset']} has no sentences, so there is nothing to connect.")
    for regions in workspace.sets("regions"):
        if is_current(regions, corpus):
            return corpus, regions
    raise UserError(NO_REGIONS)


def update_vectors(
    workspace: Workspace,
    corpus: ShardSet,
    regions: ShardSet,
    digests: FileDigests,
    type: str,
    model: str | Path | None,
    device: str,
    scheduler: str | None,
) -> tuple[ShardSet, VectorsResult]:
    name = model_name(model or edge_type(type).default_model)
    word_model = WordModel(name, digests.of_model(name), device)
    settings = {"type": type, "model": name}
    folder = workspace.folder_for("vectors", f"{type}-{short_name(name)}", settings, word_model.digest)
    words, names = count_strings(corpus, regions)
    word_keys: Counter[str] = Counter()
    for word, count in words.items():
        word_keys[word.lower()] += count
    name_keys = {vector_key(name) for name in names}

    previous = ShardSet.open(workspace.root, folder)
    groups = [shard.facts["strings"] for shard in previous.shards] if previous else []
    new = sorted({*MARKERS, *word_keys, *name_keys}.difference(*groups))
    groups += [new[start : start + STRINGS_PER_SHARD] for start in range(0, len(new), STRINGS_PER_SHARD)]
    plan = Plan(
        workdir=workspace.root,
        folder=folder,
        store_kind=corpus.store_kind,
        settings=settings,
        inputs=word_model.digest,
        jobs=[
            Job(fingerprint(word_model.digest, strings), partial(_contents, type, word_model, strings), len(strings))
            for strings in groups
        ],
        unit="strings",
    )
    vectors, embedded = build(plan, Runner(scheduler))

    unknown = {string for shard in vectors.shards for string in shard.facts["unknown"]}
    unknown_words = Counter({word: count for word, count in word_keys.items() if word in unknown})
    return vectors, VectorsResult(
        type=type,
        model=name,
        width=vectors.shards[0].facts["width"],
        strings=sum(map(len, groups)),
        embedded_strings=embedded,
        out_of_vocabulary=percent(unknown_words.total() / max(word_keys.total(), 1)),
        unknown_words=[word for word, _ in unknown_words.most_common(10)],
        unknown_names=sorted(name_keys & unknown - {UNNAMED}),
    )


def count_strings(corpus: ShardSet, regions: ShardSet) -> tuple[dict[str, int], dict[str, int]]:
    """How often each word and each name occurs. It takes a pass over the shards, so it is kept with the corpus."""
    path = corpus.workdir / corpus.folder / "strings.json"
    inputs = fingerprint(corpus.digest(Words), regions.digest(Names))
    if not path.exists() or (saved := read_manifest(path))["inputs"] != inputs:
        words = _tally((table.words, table.word_ids) for table in (shard.read(Words) for shard in corpus.shards))
        names = _tally((table.names, table.name_ids) for table in (shard.read(Names) for shard in regions.shards))
        saved = {"inputs": inputs, "words": words, "names": names}
        write_manifest(path, saved)
    return saved["words"], saved["names"]


def _tally(numbered: Iterable[tuple[list[str], Ragged]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for strings, ids in numbered:
        counts.update(dict(zip(strings, np.bincount(ids.values).tolist(), strict=True)))
    return counts


class VectorTable:
    """A vector cache in memory."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        tables = [shard.read(Vectors) for shard in shards]
        self._rows = {string: row for row, string in enumerate(chain.from_iterable(t.strings for t in tables))}
        self._vectors = np.concatenate([table.vectors for table in tables])

    def __getitem__(self, keys: Sequence[str]) -> np.ndarray:
        return self._vectors[[self._rows[key] for key in keys]]


def _contents(type: str, model: WordModel, strings: list[str]) -> Contents:
    vectors = edge_type(type).embed(model, strings)
    unknown = [strings[row] for row in np.flatnonzero(~vectors.any(axis=1))]
    facts = {"strings": strings, "unknown": unknown, "width": vectors.shape[1], "model_digest": model.digest}
    return [Vectors(strings, vectors)], facts
