"""Word and region features in two dimensions, as in the OSCAR paper."""

from dataclasses import dataclass

import numpy as np

from ..pipeline.figures import percent
from .plots import figure, png


@dataclass(frozen=True)
class FeaturePlot:
    path: str
    alignment: dict[str, float]
    """By panel, the percentage of regions that lie nearest the words for their own kind."""


@dataclass(frozen=True)
class Points:
    kinds: np.ndarray
    """[N] names."""
    words: np.ndarray
    """[N, width]."""
    regions: np.ndarray

    def alignment(self) -> float:
        """By cosine, in the model's own space: distances between t-SNE's clusters mean little."""
        names = np.unique(self.kinds)
        centres = np.stack([self.words[self.kinds == name].mean(axis=0) for name in names])
        nearest = (self.regions @ centres.T / np.linalg.norm(centres, axis=1)).argmax(axis=1)
        return percent((names[nearest] == self.kinds).mean())


def draw_features(panels: dict[str, Points]) -> bytes:
    from matplotlib.lines import Line2D
    from sklearn.manifold import TSNE

    drawing = figure(4.4 * len(panels) + 1.4, 4.4)
    colours = {name: f"C{n}" for n, name in enumerate(sorted({k for own in panels.values() for k in own.kinds}))}
    for axes, (title, points) in zip(drawing.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        states = np.vstack([points.words, points.regions])
        flat = TSNE(perplexity=min(30, len(states) / 4), metric="cosine", random_state=0).fit_transform(states)
        for part, marker in zip(np.split(flat, 2), "^o", strict=True):
            axes.scatter(*part.T, 14, [colours[kind] for kind in points.kinds], marker=marker, alpha=0.7, linewidths=0)
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set(xticks=[], yticks=[], xlabel=f"{points.alignment():.0f}% of regions lie nearest their own word")
    keys = [("word", "^", "grey"), ("region", "o", "grey"), *((name, "s", own) for name, own in colours.items())]
    handles = [Line2D([], [], ls="", marker=marker, color=colour) for _, marker, colour in keys]
    legend = drawing.legend(handles, [key[0] for key in keys], loc="outside right center", frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return png(drawing)
