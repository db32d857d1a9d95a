"""How an image's boxes lie to one another."""

import numpy as np

from ..boxes import area, intersection
from ..ragged import Ragged, all_pairs, offsets_of
from ..tables import Boxes, Names
from .base import EdgeType, Ingredients, View

SMALLEST_SIDE = 1e-3  # as a fraction of the image; a sliver would have an infinite size ratio
RIVAL_AREA = 0.25  # "second from left" does not count a figure in the background, with less than this of one's area
RANK_DECAY = 0.6

CHANNELS = (
    "both are regions",
    "IoU",
    "share of i inside j",
    "share of j inside i",
    "area of the box around both",
    "distance",
    "rightward",
    "downward",
    "log width ratio",
    "log height ratio",
    "same kind",
    "same kind, side",
    "same kind, level",
    "same kind, size",
    *(
        f"{box} rank {order}"
        for box in "ij"
        for order in ("from left", "from right", "from top", "from bottom", "by size")
    ),
)
_MIRRORED_ORDER = [
    CHANNELS.index(name.replace("left", "right") if "from left" in name else name.replace("from right", "from left"))
    for name in CHANNELS
]
_MIRRORED_SIGNS = np.array([-1 if name in ("rightward", "same kind, side") else 1 for name in CHANNELS], np.float32)


def spatial_edges(table: Boxes, names: Names) -> Ragged:
    """Per image, float16 [K², CHANNELS] from box i to box j, row by row. Lengths are fractions of the image's sides."""
    counts = table.boxes.lengths
    boxes = table.fractions().values
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + SMALLEST_SIDE)
    sides, centres, areas = boxes[:, 2:] - boxes[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2, area(boxes)
    i, j = all_pairs(counts)

    shared, steps = intersection(boxes[i], boxes[j]), centres[j] - centres[i]
    around = np.hstack([np.minimum(boxes[i, :2], boxes[j, :2]), np.maximum(boxes[i, 2:], boxes[j, 2:])])
    kinds = names.name_ids.values.copy()
    kinds[table.boxes.offsets[:-1]] = -1  # the whole image is a kind of its own
    same_kind = (kinds[i] == kinds[j]) & (i != j)
    sides_of_i = np.sign(np.column_stack([steps, areas[j] - areas[i]])) * same_kind[:, None]

    # 1 for the first among its rivals, RANK_DECAY for the second, and so on.
    is_rival = areas[j] >= RIVAL_AREA * areas[i]
    side, level, size = sides_of_i.T
    comes_before = side < 0, side > 0, level < 0, level > 0, size > 0
    ranks = RANK_DECAY ** np.column_stack([np.bincount(i, before & is_rival) for before in comes_before])
    columns = [
        np.ones(len(i)),
        shared / (areas[i] + areas[j] - shared),
        shared / areas[i],
        shared / areas[j],
        area(around),
        np.hypot(*steps.T),
        steps,
        np.log(sides[j] / sides[i]) / 2,  # halved, to be about as large as the others
        same_kind,
        sides_of_i,
        ranks[i],
        ranks[j],
    ]
    return Ragged(np.column_stack(columns).astype(np.float16), offsets_of(counts**2))


def mirrored(edges: np.ndarray) -> np.ndarray:
    """[..., CHANNELS] as they would be with the picture flipped from left to right."""
    return edges[..., _MIRRORED_ORDER] * _MIRRORED_SIGNS


def _box_pairs(ingredients: Ingredients) -> Ragged:
    """[K², D] per image."""
    return spatial_edges(ingredients.boxes, ingredients.names)


def _among_regions(stored: Ragged, view: View) -> np.ndarray:
    """Zero wherever a word or a marker is at either end."""
    square = stored[view.image].astype(np.float32).reshape(view.regions, view.regions, -1)
    edges = np.zeros((len(view.nodes), len(view.nodes), square.shape[2]), np.float32)
    edges[-1 - view.regions : -1, -1 - view.regions : -1] = mirrored(square) if view.mirrored else square
    return edges


TYPES = {"spatial": EdgeType(_box_pairs, _among_regions, None, lambda edges: edges[..., CHANNELS.index("IoU")], "IoU")}
