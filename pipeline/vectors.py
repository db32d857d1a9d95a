"""The `embed` stage: a growing cache with one vector for each word and category name."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from .building import Contents, Job, Plan, build
from .corpus import UNNAMED
from .digests import FileDigests, fingerprint
from .errors import UserError, listing
from .figures import percent
from .hub import model_name, short_name
from .manifests import cached
from .ragged import Ragged
from .region_sets import open_candidates
from .runner import Runner
from .shards import Shard, ShardSet
from .tables import Names, Vectors, Words
from .word_models import VECTOR_KINDS, WordModel
from .words import MARKERS, vector_key
from .workspace import Workspace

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
    regions: str | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    scheduler: str | None = None,
) -> VectorsResult:
    """Cache a vector for every word and category name in the workspace that has none yet."""
    workspace = Workspace(workdir)
    workspace.corpus()  # fails before the lock would make the folder
    with workspace.writing() as digests:
        corpus, candidates = open_candidates(workspace, regions)
        chosen = word_model(type, model, digests, device)
        return update_vectors(workspace, corpus, candidates, type, chosen, scheduler)[1]


def word_model(type: str, model: str | Path | None, digests: FileDigests, device: str) -> WordModel:
    if type not in VECTOR_KINDS:
        raise UserError(f"Unknown type of vector {type!r}. The types are: {listing([*VECTOR_KINDS])}.")
    name = model_name(model or VECTOR_KINDS[type].default_model)
    return WordModel(name, digests.of_model(name), device)


def update_vectors(
    workspace: Workspace, corpus: ShardSet, regions: ShardSet, type: str, model: WordModel, scheduler: str | None
) -> tuple[ShardSet, VectorsResult]:
    settings = {"type": type, "model": model.name}
    folder = workspace.folder_for("vectors", f"{type}-{short_name(model.name)}", settings, model.digest)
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
        inputs=model.digest,
        jobs=[
            Job(fingerprint(model.digest, strings), partial(_contents, type, model, strings), len(strings))
            for strings in groups
        ],
        unit="strings",
    )
    vectors, embedded = build(plan, Runner(scheduler))

    unknown = {string for shard in vectors.shards for string in shard.facts["unknown"]}
    unknown_words = Counter({word: count for word, count in word_keys.items() if word in unknown})
    return vectors, VectorsResult(
        type=type,
        model=model.name,
        width=vectors.shards[0].facts["width"],
        strings=sum(map(len, groups)),
        embedded_strings=embedded,
        out_of_vocabulary=percent(unknown_words.total() / max(word_keys.total(), 1)),
        unknown_words=[word for word, _ in unknown_words.most_common(10)],
        unknown_names=sorted(name_keys & unknown - {UNNAMED}),
    )


def count_strings(corpus: ShardSet, regions: ShardSet) -> tuple[dict[str, int], dict[str, int]]:
    """How often each word and each name occurs. It takes a pass over the shards, so it is kept with the regions."""

    def count() -> dict[str, Counter[str]]:
        words = _tally((table.words, table.word_ids) for table in (shard.read(Words) for shard in corpus.shards))
        names = _tally((table.names, table.name_ids) for table in (shard.read(Names) for shard in regions.shards))
        return {"words": words, "names": names}

    path = regions.workdir / regions.folder / "strings.json"
    saved = cached(path, fingerprint(corpus.digest(Words), regions.digest(Names)), count)
    return saved["words"], saved["names"]


def _tally(numbered: Iterable[tuple[list[str], Ragged]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for strings, ids in numbered:
        counts.update(dict(zip(strings, np.bincount(ids.values).tolist(), strict=True)))
    return counts


class VectorTable:
    """A vector cache in memory."""

    def __init__(self, shards: Sequence[Shard], shuffled: bool = False) -> None:
        tables = [shard.read(Vectors) for shard in shards]
        self._rows = {string: row for row, string in enumerate(chain.from_iterable(t.strings for t in tables))}
        self._vectors = np.concatenate([table.vectors for table in tables])
        if shuffled:
            self._vectors = np.random.default_rng(0).permutation(self._vectors)

    def look_up(self, keys: Sequence[str]) -> np.ndarray:
        return self._vectors[[self._rows[key] for key in keys]]


def _contents(type: str, model: WordModel, strings: list[str]) -> Contents:
    vectors = VECTOR_KINDS[type].embed(model, strings)
    unknown = [strings[row] for row in np.flatnonzero(~vectors.any(axis=1))]
    facts = {"strings": strings, "unknown": unknown, "width": vectors.shape[1], "model_digest": model.digest}
    return [Vectors(strings, vectors)], facts
