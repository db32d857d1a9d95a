"""One example from the inside: the picture, the stored edges, the learned edge mask and the attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..pipeline.boxes import IOU_THRESHOLD, iou
from ..pipeline.edge_types import edge_type
from .drawing import BLUE, GREEN, GREY, RED, Mark, draw
from .plots import figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from PIL.Image import Image

    from ..model.refer.inspection import Inspection

MAX_REGIONS = 16  # the best scored; more could not be read
PANEL_INCHES = 5.6


@dataclass(frozen=True)
class Explanation:
    path: str
    run: str
    phrase: str
    box: list[float]
    name: str
    score: float
    target: list[float] | None


@dataclass(frozen=True)
class Subject:
    """The example as a person sees it."""

    phrase: str
    picture: "Image | None"
    size: Sequence[float]
    boxes: np.ndarray
    """[K, 4] the candidates, the whole image first."""
    names: list[str]
    target: list[float] | None


def plot(subject: Subject, seen: "Inspection", edge_sets: Sequence[tuple[str, int]], layer: int) -> "Figure":
    """`edge_sets` are the type and the width of each."""
    best = int(seen.scores.argmax())
    regions = np.sort(np.argsort(-seen.scores, kind="stable")[:MAX_REGIONS]).tolist()
    words = len(seen.tokens)
    nodes = [*range(words), *(words + region for region in regions), words + len(seen.scores)]
    labels = [*seen.tokens, *(f"{k} {subject.names[k][:20]}" if k else "whole image" for k in regions), "[END]"]

    maps = []
    if seen.edges is not None:  # as in the paper's Figure 4, of the first set: the one with words, if any has them
        (type, width), kind = edge_sets[0], edge_type(edge_sets[0][0])
        maps.append((f"Stored {type} edges: {kind.shown_as}", kind.show(seen.edges[..., :width]), "viridis"))
    if seen.edge_mask is not None:
        mask = seen.edge_mask.mean(axis=0)  # a softmax ignores what a whole row shares
        maps.append(
            ("Learned edge mask: mean over heads, with each row centred", mask - mask.mean(1, keepdims=True), "RdBu_r")
        )
    maps.append(
        (f"Attention in layer {layer}: mean over heads; rows read columns", seen.attention[layer].mean(0), "magma")
    )

    rows = -(-(len(maps) + 1) // 2)
    drawing = figure(2 * PANEL_INCHES + 0.8, rows * PANEL_INCHES)
    picture, *panels = (drawing.add_subplot(rows, 2, place + 1) for place in range(len(maps) + 1))
    marks = [Mark(subject.boxes[k].tolist(), GREY, str(k), is_faint=True) for k in regions if k not in (0, best)]
    marks += [Mark(subject.target, BLUE, "target")] if subject.target else []
    is_miss = bool(subject.target and iou(subject.boxes[[best]], np.array(subject.target))[0] < IOU_THRESHOLD)
    label = f"{best}: {seen.scores[best]:.0%}" + ", a miss" * is_miss
    marks += [Mark(subject.boxes[best].tolist(), RED if is_miss else GREEN, label)]
    picture.imshow(draw(subject.picture, subject.size, marks, side=720))
    picture.set_axis_off()
    shown = f"\nThe best {len(regions)} of {len(seen.scores)} candidates" * (len(regions) < len(seen.scores))
    picture.set_title(f"“{subject.phrase[:70]}”{shown}", parse_math=False)
    for panel, (title, values, colours) in zip(panels, maps, strict=True):
        _heat_map(panel, title, values[np.ix_(nodes, nodes)], colours, labels, words)
    return drawing


def _heat_map(panel: Any, title: str, values: np.ndarray, colours: str, labels: list[str], words: int) -> None:
    reach = max(float(abs(values).max()), 1e-6)
    cells = panel.imshow(values, cmap=colours, **({"vmin": -reach, "vmax": reach} if colours == "RdBu_r" else {}))
    panel.figure.colorbar(cells, ax=panel, shrink=0.7)
    size = min(9, 220 / len(labels))
    panel.set_xticks(range(len(labels)), labels, rotation=90, fontsize=size, parse_math=False)
    panel.set_yticks(range(len(labels)), labels, fontsize=size, parse_math=False)
    panel.axhline(words - 0.5, color="white")
    panel.axvline(words - 0.5, color="white")
    panel.set_title(title, fontsize=10)
