"""Bring a shard set up to date: keep the shards whose inputs are unchanged, and make the rest."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .files import append_text, remove, remove_partials, writing
from .manifests import seal, unseal, write_manifest
from .progress import progress
from .runner import Runner
from .shards import MANIFEST, Shard, ShardSet, checksum, doubted
from .tables import Arrays, Table
from .workspace import Workspace

JOURNAL = "journal.jsonl"  # receipts of the shards finished since the manifest was written

Contents = tuple[Sequence[Table], dict[str, Any]]
"""A shard's tables, and the facts for its receipt."""


@dataclass(frozen=True)
class Job:
    """How to make one shard."""

    inputs: str
    """A fingerprint of everything that the shard depends on."""
    make: Callable[[], Contents]
    size: int
    """Its share of the progress bar."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    workdir: Path
    folder: str
    store_kind: str
    settings: dict[str, Any]
    inputs: str
    jobs: Sequence[Job]
    unit: str
    """What a job's `size` counts."""
    accepts: Callable[[Shard], bool] = lambda _: True
    """A further test that an old shard must pass to be kept."""


def build(plan: Plan, runner: Runner) -> tuple[ShardSet, int]:
    """The finished set, and the total size of the jobs that had to run. The caller holds the workspace's lock.

    A new shard gets a name that was never used, so the old set stays whole until the new manifest replaces it.
    """
    path = plan.workdir / plan.folder
    previous = ShardSet.open(plan.workdir, plan.folder)
    recorded = [*(previous.shards if previous else []), *_read_journal(plan)]
    jobs = {job.inputs: job for job in plan.jobs}
    intact = _intact([shard for shard in recorded if shard.inputs in jobs and plan.accepts(shard)], path)
    reusable = {shard.inputs: shard for shard in reversed(intact)}  # the manifest's before the journal's
    finished = {shard.inputs: shard for shard in reversed(intact) if shard.store_kind == plan.store_kind}

    missing = [job for job in jobs.values() if job.inputs not in finished]
    if missing:
        remove_partials(path)  # they may be what filled the disk
        tasks = []
        for job in missing:
            blank = Shard(plan.workdir, plan.folder, "", job.inputs, plan.store_kind, {}, {})
            tasks.append(partial(_write, blank, reusable.get(job.inputs) or job.make))
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
        with progress(plan.folder, sum(job.size for job in missing), plan.unit) as advance:

            def record(shard: Shard) -> None:
                finished[shard.inputs] = shard
                append_text(path / JOURNAL, "\n" + seal(shard.receipt()))
                advance(jobs[shard.inputs].size)

            runner.run(tasks, record)

    shards = [finished[job.inputs] for job in plan.jobs]
    result = ShardSet(plan.workdir, plan.folder, plan.settings, plan.inputs, shards)
    write_manifest(path / MANIFEST, result.manifest())
    for file in (path / JOURNAL, *doubted(path).values()):
        file.unlink(missing_ok=True)
    _remove_unused(result)
    return result, sum(job.size for job in missing if job.inputs not in reusable)


def _remove_unused(current: ShardSet) -> None:
    """Only inside the workspace: in an object store, a copy of the workspace may still use the shards."""
    path = current.workdir / current.folder
    used = {shard.store.locate(shard.name) for shard in current.shards}
    unused = [file for file in path.iterdir() if file.suffix in (".h5", ".zarr") and str(file) not in used]
    if unused and not Workspace(current.workdir).is_training():  # a trainer streams the shards that it began with
        for file in unused:
            remove(file)
    remove_partials(path)


def _read_journal(plan: Plan) -> list[Shard]:
    journal = plan.workdir / plan.folder / JOURNAL
    # A line that a kill cut short is passed over, and its shard is made again.
    receipts = (unseal(line, journal) for line in journal.read_bytes().splitlines()) if journal.exists() else ()
    return [Shard(plan.workdir, plan.folder, **receipt) for receipt in receipts if receipt]


def _intact(shards: list[Shard], folder: Path) -> list[Shard]:
    """Those with unchanged sizes and times, or failing that (a copied workspace) with good checksums."""
    intact, marked = [], doubted(folder)
    for store in {shard.store_kind: shard.store for shard in shards}.values():
        stored = [shard for shard in shards if shard.store == store]
        for shard, stamp in zip(stored, store.stamps([shard.name for shard in stored]), strict=True):
            if stamp and ((stamp == shard.stamp and shard.name not in marked) or shard.is_readable()):
                intact.append(replace(shard, stamp=stamp))
    return intact


def _write(blank: Shard, source: Shard | Callable[[], Contents]) -> Shard:
    """Runs on a worker. A shard that exists in another store is copied, not computed again."""
    if isinstance(source, Shard):
        arrays, facts = source.read_arrays(list(source.checksums)), source.facts
    else:
        tables, facts = source()
        arrays: Arrays = {name: array for table in tables for name, array in table.to_arrays().items()}
    # Named here, as a worker that was taken for dead may yet write the same shard as its successor.
    blank = replace(blank, name=f"{blank.inputs}-{uuid.uuid4().hex[:6]}")
    blank.store.write(blank.name, arrays)
    checksums = {name: checksum(array) for name, array in arrays.items()}
    return replace(blank, checksums=checksums, facts=facts, stamp=blank.store.stamps([blank.name])[0])
