"""`plot-features`: where an OSCAR model puts the word for a kind of object, and the regions that show one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..model.data import Data
from ..model.runs import Run
from ..model.task_names import OSCAR_TASKS
from ..pipeline.errors import UserError
from ..pipeline.files import atomically, out_path
from ..pipeline.workspace import Workspace, as_list
from ..report.feature_plot import FeaturePlot, Points, draw_features

KINDS = 8
POINTS_PER_KIND = 40  # words, and as many regions
SHARDS = 4


def plot_features(
    *,
    runs: Sequence[str | Path] = (),
    split: str = "val",
    out: str | Path | None = None,
    regions: str | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> FeaturePlot:
    """A panel for each run. One run that takes tags gets a second panel, with its tags withheld."""
    workspace = Workspace(workdir)
    out = out_path(out, ".png")
    found, panels = [Run.find(workspace, name) for name in as_list(runs) or [None]], {}
    for run in found:
        run.require_task("`vlg plot-features`", *OSCAR_TASKS)
        data, has_tags = Data.for_run(workspace, run, regions), run.architecture().tags
        data.require(split)
        ways = {"with tags" if has_tags else "without tags": has_tags}
        for way, tags in (ways | ({"tags withheld": False} if has_tags and len(found) == 1 else {})).items():
            panels[f"{run.name}, {way}"] = _points(run, data, split, tags, device, precision)
    path = out or workspace.root / "reports" / f"{found[0].name}-features.png"
    with atomically(path) as partial:
        partial.write_bytes(draw_features(panels))
    return FeaturePlot(str(path), {title: points.alignment() for title, points in panels.items()})


def _points(run: Run, data: Data, split: str, tags: bool, device: str, precision: str) -> Points:
    """The last layer's states, in sentences that name a kind of which the picture has a region."""
    import torch

    from ..model.oscar.items import Shelf
    from ..model.oscar.session import open_reader
    from ..pipeline.hardware import Hardware

    reader = open_reader(run, Hardware.choose(device, precision))
    task, sightings = reader.task, defaultdict(dict)
    shelf = Shelf(data, replace(task.architecture, tags=tags), task.vocabulary)
    for item in (item for number in shelf.shards_of(split)[:SHARDS] for item in shelf.items(number, split)):
        triple, first = task.triple(item.pieces, item.picture), int(task.architecture.whole_image)
        for region, name in enumerate(item.picture.names[: max(len(item.picture.geometry) - first, 0)], start=first):
            if name and (pieces := task.vocabulary.pieces(name)) and pieces[-1] in triple.sentence:
                places = triple.sentence.index(pieces[-1]), len(triple.sentence) + len(triple.tags) + region
                sightings[name].setdefault(item.picture, replace(triple, predicted=places))
    kinds = [name for name, _ in Counter({name: len(own) for name, own in sightings.items()}).most_common(KINDS)]
    chosen = [(name, triple) for name in kinds for triple in [*sightings[name].values()][:POINTS_PER_KIND]]
    if len(chosen) < 5:
        raise UserError(f"Too few sentences in {split} name an object that their picture has a region for.")
    with reader:
        batches = reader.batches(triple for _, triple in chosen)
        states = torch.cat([reader.model.states(batch, batch.word_nodes) for batch in batches]).cpu().numpy()
    return Points(np.array([name for name, _ in chosen]), states[0::2], states[1::2])
