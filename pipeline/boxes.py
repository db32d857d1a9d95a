"""Box arithmetic. Inside `vlg` a box is float32 (x1, y1, x2, y2) in pixels, and its width is x2 - x1."""

import numpy as np

IOU_THRESHOLD = 0.5  # a box at or above it counts as the target


def from_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)


def clip(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    return np.clip(boxes, 0, [width, height, width, height])


def same_box(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first == second).all(axis=-1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of [..., 4] boxes. A box with no area matches itself and nothing else."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    shared = intersection(first, second)
    union = area(first) + area(second) - shared
    return np.divide(shared, union, out=np.array(same_box(first, second), np.float64), where=union > 0)


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    return sides.clip(min=0).prod(axis=-1)


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(axis=-1)
