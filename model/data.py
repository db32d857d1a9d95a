"""The cached artifacts that a run streams, checked to belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..pipeline import edge_sets
from ..pipeline.corpus_facts import is_refer, split_sizes
from ..pipeline.digests import fingerprint
from ..pipeline.edge_sets import ANY, edge_source
from ..pipeline.edge_types import EDGE_TYPES, edge_type
from ..pipeline.edges import build_edges
from ..pipeline.errors import UserError, listing
from ..pipeline.region_options import IMPORTED
from ..pipeline.region_sets import NO_REGIONS, feature_width, open_regions, region_source
from ..pipeline.shards import ShardSet
from ..pipeline.tables import Labels, Sentences, Targets, Words
from ..pipeline.workspace import Workspace
from .refer.architecture import Architecture
from .refer.recipes import Recipe
from .runs import Run


@dataclass(frozen=True)
class Data:
    """Shard k of the corpus, of the regions and of each edge set describe the same images."""

    corpus: ShardSet
    regions: ShardSet
    edge_sets: tuple[ShardSet, ...]

    @classmethod
    def for_recipe(cls, workspace: Workspace, recipe: Recipe, regions: str | None, edges: Sequence[str]) -> "Data":
        corpus = workspace.corpus()
        region_set = open_regions(workspace, corpus, regions)
        if recipe.graph == "none":
            if edges:
                raise UserError("The recipe has no graph, so it cannot use edges. Leave out --edges.")
            return cls(corpus, region_set, ())
        for type in set(edges).intersection(EDGE_TYPES):
            _build_if_free(workspace, corpus, region_set, type)
        chosen = [edge_sets.named(workspace, corpus, region_set, name) for name in dict.fromkeys(edges)]
        types = [edges.settings["type"] for edges in chosen]
        lacking = [type for type in recipe.edge_types if type not in types and not (type == ANY and chosen)]
        if chosen and len(lacking) == len(recipe.edge_types):
            raise UserError(
                f"The recipe needs {listing(lacking)} edges, and {chosen[0].name} is of type {types[0]}. "
                f"To use it, give --set edge_types={types[0]}."
            )
        for type in lacking:
            _build_if_free(workspace, corpus, region_set, type)
            chosen.append(edge_sets.of_type(workspace, corpus, region_set, type))
        # In one order however they were named, so that a run can start from another.
        return cls(corpus, region_set, tuple(sorted(chosen, key=lambda edges: edges.name)))

    @classmethod
    def for_oscar(cls, workspace: Workspace, regions: str | None, also: Sequence[str | Path]) -> "Data":
        """The shards of the workspaces in `also` follow this one's. They must be from the same backbone."""
        corpus = workspace.corpus()
        own = cls(corpus, open_regions(workspace, corpus, regions), ())
        others = [
            cls.like(other, own.sources(), None) for other in map(Workspace, also) if other.root != workspace.root
        ]
        if unfit := [
            data.corpus.settings["dataset"] for data in others if "pretrain" not in data.corpus.settings["tasks"]
        ]:
            raise UserError(f"--also takes workspaces of captions or questions, and {listing(unfit)} has neither.")
        return cls(
            replace(own.corpus, shards=[shard for data in (own, *others) for shard in data.corpus.shards]),
            replace(own.regions, shards=[shard for data in (own, *others) for shard in data.regions.shards]),
            (),
        )

    @classmethod
    def for_run(cls, workspace: Workspace, run: Run, regions: str | None) -> "Data":
        """The authors' checkpoints need their own features, so an imported run takes only imported ones."""
        if trained_on := run.manifest().get("trained_on"):
            return cls.like(workspace, trained_on, regions)
        architecture, corpus = run.architecture(), workspace.corpus()
        imported = [own for own in workspace.sets("regions") if own.settings["backbone"] == IMPORTED]
        if not (fitting := [own.name for own in imported if feature_width(own) == architecture.feature_width]):
            raise UserError(
                f"The run {run.name} was imported, and needs its authors' {architecture.feature_width:,}-wide region "
                "features. Bring them in with `vlg extract-rois DATA --features TSV`, or train on from it with "
                f"`vlg train --set init={run.name}`."
            )
        region_set = open_regions(workspace, corpus, regions, among=fitting)
        if not isinstance(architecture, Architecture) or (graph := architecture.graph) is None:
            return cls(corpus, region_set, ())
        edges = edge_sets.of_type(workspace, corpus, region_set, "clip" if graph.edge_channels == 1 else "glove")
        if edge_sets.edge_width([edges]) != graph.edge_channels:
            raise UserError(f"The run {run.name} needs GloVe vectors of width {graph.edge_channels}, not {edges.name}.")
        return cls(corpus, region_set, (edges,))

    @classmethod
    def like(cls, workspace: Workspace, trained_on: dict[str, Any], regions: str | None) -> "Data":
        """This workspace's data from the backbone and edge models of `trained_on`. Any others are refused."""
        wanted = trained_on["regions"]

        def fits(candidate: ShardSet) -> bool:
            return all(region_source(candidate)[key] == wanted[key] for key in ("backbone_digest", "image_size"))

        corpus = workspace.corpus()
        fitting = [candidate.name for candidate in workspace.sets("regions") if fits(candidate)]
        if not workspace.sets("regions"):
            raise UserError(NO_REGIONS)
        if not fitting or (regions and regions not in fitting):
            size = f" --image-size {wanted['image_size']}" if wanted["image_size"] else ""
            others = regions or listing([candidate.name for candidate in workspace.sets("regions")])
            made_by = (
                f"--features {wanted['boxes']}` or the same `--extractor"
                if wanted["backbone"] == IMPORTED
                else f"--backbone {wanted['backbone']}{size}"
            )
            raise UserError(
                f"The run was trained on regions from `{made_by}`, and cannot use "
                f"the region set {others}. Use regions that `vlg extract-rois` made with those options."
            )
        alike = [
            own.name for own in workspace.sets("regions") if fits(own) and own.settings["boxes"] == wanted["boxes"]
        ]
        region_set = open_regions(workspace, corpus, regions, among=fitting if regions else alike or fitting)
        for source in trained_on["edges"]:
            _build_if_free(workspace, corpus, region_set, source["type"])
        found = tuple(edge_sets.like(workspace, corpus, region_set, source) for source in trained_on["edges"])
        return cls(corpus, region_set, found)

    def sources(self) -> dict[str, Any]:
        """Where it all came from, as a run or a score records it."""
        return {
            "dataset": self.corpus.settings["dataset"],
            "regions": region_source(self.regions),
            "edges": [edge_source(edges) for edges in self.edge_sets],
        }

    def digest(self) -> str:
        """A fingerprint of all that a model is fed."""
        others = [shards.digest() for shards in (self.regions, *self.edge_sets)]
        tables = (Words, Targets) if is_refer(self.corpus) else (Words, Targets, Labels, Sentences)
        return fingerprint(self.corpus.digest(*tables), [s.facts["splits"] for s in self.corpus.shards], others)

    def counts(self, split: str) -> list[int]:
        """The split's examples in each shard."""
        return [shard.facts["splits"].get(split, 0) for shard in self.corpus.shards]

    def require(self, split: str) -> None:
        if split not in (sizes := split_sizes(self.corpus)):
            offer = f"Its splits are: {listing([*sizes])}." if sizes else "It has only pictures and boxes."
            raise UserError(f"{self.corpus.settings['dataset']} has no examples in a split called {split}. {offer}")


def _build_if_free(workspace: Workspace, corpus: ShardSet, regions: ShardSet, type: str) -> None:
    """Edges that need no model leave nothing to choose and take a moment, so nobody is sent off to build them."""
    if type == ANY or edge_type(type).vectors:
        return
    own = [edges for edges in edge_sets.sets_on(workspace, regions) if edges.settings["type"] == type]
    if not any(edge_sets.is_current(edges, corpus, regions) for edges in own):
        build_edges(type, regions=regions.name, workdir=workspace.root, wait=True)
