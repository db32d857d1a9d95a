"""Find the edge sets that a recipe or a run needs, and refuse stale ones."""

import shlex
from collections.abc import Sequence
from typing import Any

from .digests import fingerprint
from .edge_types import EDGE_TYPES, edge_type
from .errors import UserError
from .region_sets import candidates_label
from .shards import ShardSet
from .tables import Boxes, Names, Table, Words
from .workspace import Workspace, choose

ANY = "any"
"""In a recipe's edge types: whichever real word vectors the workspace has."""
WORD_TYPES = [name for name, kind in EDGE_TYPES.items() if kind.vectors and not kind.shuffled]


def tables_read(type_name: str) -> tuple[list[type[Table]], list[type[Table]]]:
    """What edges of that type depend on, in the corpus and in the regions."""
    kind = edge_type(type_name)
    if not kind.vectors:
        return [Boxes], [Boxes, Names]
    return [Words], [Boxes if kind.reads_crops else Names]


def edge_inputs(type: str, corpus: ShardSet, regions: ShardSet) -> str:
    from_corpus, from_regions = tables_read(type)
    return fingerprint(corpus.digest(*from_corpus), regions.digest(*from_regions))


def is_current(edges: ShardSet, corpus: ShardSet, regions: ShardSet) -> bool:
    return edges.inputs == edge_inputs(edges.settings["type"], corpus, regions)


def sets_on(workspace: Workspace, regions: ShardSet) -> list[ShardSet]:
    """The edge sets that were built on those candidates, stale ones included."""
    return [edges for edges in workspace.sets("edges") if edges.settings["boxes"] == regions.settings["boxes"]]


def of_type(workspace: Workspace, corpus: ShardSet, regions: ShardSet, type: str) -> ShardSet:
    """The only edge set of that type."""
    types = WORD_TYPES if type == ANY else [type]
    candidates = [edges for edges in sets_on(workspace, regions) if edges.settings["type"] in types]
    candidates = [edges for edges in candidates if is_current(edges, corpus, regions)] or candidates
    command = command_for({"type": types[0], "model": None}, regions)
    edges = choose(candidates, None, "--edges", f"The recipe needs edges that the workspace lacks. Run `{command}`.")
    return checked(edges, corpus, regions)


def named(workspace: Workspace, corpus: ShardSet, regions: ShardSet, name: str) -> ShardSet:
    lacking = f"The workspace has no edges. Run `{command_for({'type': 'clip', 'model': None}, regions)}`."
    edges = choose(workspace.sets("edges"), name, "--edges", lacking)
    if edges.settings["boxes"] != regions.settings["boxes"]:
        raise UserError(
            f"The edges {name} join other boxes than those of {regions.name}. "
            f"Run `{command_for(edges.settings, regions)}`."
        )
    return checked(edges, corpus, regions)


def like(workspace: Workspace, corpus: ShardSet, regions: ShardSet, wanted: dict[str, Any]) -> ShardSet:
    """The edge set with the type and model of `wanted`, which is an `edge_source`."""
    for edges in sets_on(workspace, regions):
        if all(edge_source(edges)[key] == wanted[key] for key in ("type", "model_digest")):
            return checked(edges, corpus, regions)
    if edge_type(wanted["type"]).shuffled:
        raise UserError("The run is a control, trained on a shuffle of vectors that this workspace does not have.")
    raise UserError(f"The run was trained on edges that the workspace lacks. Run `{command_for(wanted, regions)}`.")


def checked(edges: ShardSet, corpus: ShardSet, regions: ShardSet) -> ShardSet:
    if not is_current(edges, corpus, regions):
        raise UserError(f"{edges.folder} is older than the dataset. Run `{command_for(edges.settings, regions)}`.")
    return edges


def edge_source(edges: ShardSet) -> dict[str, Any]:
    """The set's settings, with what identifies its word model wherever the files are kept."""
    return {**edges.settings, "model_digest": edges.model_digest, "width": edge_width([edges])}


def command_for(settings: dict[str, Any], regions: ShardSet) -> str:
    words = ["vlg", "build-edges", "--type", settings["type"]]
    words += ["--model", settings["model"]] if settings["model"] else []
    return shlex.join(words + ["--regions", regions.name] * bool(candidates_label(regions)))


def edge_width(edge_sets: Sequence[ShardSet]) -> int:
    """The channels of an edge when the sets are used together."""
    return sum(edges.shards[0].facts["width"] for edges in edge_sets)
