"""Find the region set that a command needs, and refuse stale ones."""

from typing import Any

from .corpus_facts import is_refer
from .digests import fingerprint
from .errors import UserError, listing
from .hub import short_name
from .origins import command_of, edited_since
from .shards import ShardSet
from .tables import Boxes, Names
from .workspace import Workspace, choose

ANNOTATED = "annotated"
NO_REGIONS = "The workspace has no finished regions. Run `vlg extract-rois DATA` first."


def open_regions(workspace: Workspace, corpus: ShardSet, name: str | None, among: list[str] | None = None) -> ShardSet:
    """The named region set, or else the only one. Never stale."""
    candidates = [regions for regions in workspace.sets("regions") if among is None or regions.name in among]
    current = [regions for regions in candidates if is_current(regions, corpus)]
    regions = choose(current if current and not name else candidates, name, "--regions", NO_REGIONS)
    if problem := staleness(workspace, corpus, regions):
        raise UserError(f"{regions.folder} is {problem}. Run `{command_of(regions)}`.")
    return regions


def open_candidates(workspace: Workspace, name: str | None) -> tuple[ShardSet, ShardSet]:
    """The corpus, and a region set to take boxes and names from. Sets that differ only in features count as one."""
    corpus = workspace.corpus()
    if not is_refer(corpus):
        raise UserError(
            f"Only referring expressions use edges, and {corpus.settings['dataset']} has none. Run `vlg train`."
        )
    if not any(shard.facts["splits"] for shard in corpus.shards):
        raise UserError(f"The dataset {corpus.settings['dataset']} has no sentences, so there is nothing to connect.")
    current = [regions for regions in workspace.sets("regions") if is_current(regions, corpus)]
    if not name and len({(regions.settings["boxes"], regions.digest(Boxes, Names)) for regions in current}) == 1:
        name = next((regions for regions in current if not staleness(workspace, corpus, regions)), current[0]).name
    return corpus, open_regions(workspace, corpus, name)


def staleness(workspace: Workspace, corpus: ShardSet, regions: ShardSet) -> str | None:
    if not is_current(regions, corpus):
        return "older than the dataset"
    with workspace.digests() as digests:
        edited = edited_since(workspace, regions, digests)
    return f"older than the edits to {listing(edited, 5)}" if edited else None


def is_current(regions: ShardSet, corpus: ShardSet) -> bool:
    return regions.inputs == region_inputs(corpus)


def region_inputs(corpus: ShardSet) -> str:
    return fingerprint(corpus.digest(Boxes, Names), [shard.facts["file_names"] for shard in corpus.shards])


def region_source(regions: ShardSet) -> dict[str, Any]:
    """The set's settings, with what identifies its backbone wherever the files are kept."""
    return {**regions.settings, "backbone_digest": regions.model_digest}


def boxes_label(boxes: str) -> str:
    """What the names of region and edge sets end in, to say where their boxes came from."""
    return "" if boxes == ANNOTATED else f"+{short_name(boxes)}"


def candidates_label(regions: ShardSet) -> str:
    return boxes_label(regions.settings["boxes"])


def feature_width(regions: ShardSet) -> int:
    return regions.shards[0].facts["feature_width"]
