"""Recall of image-text retrieval, both ways."""

import numpy as np

from ...pipeline.figures import percent
from . import Figures

DEPTHS = 1, 5, 10
FOLD = 1000  # images


def ranks(by_caption: np.ndarray, by_image: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From 0: each caption's rank for its own image, and each image's for the best of its captions.

    The scores are [captions, images], one table for each direction. A tie counts against the right answer.
    """
    captions = np.arange(len(owners))
    image_ranks = (by_caption >= by_caption[captions, owners][:, None]).sum(axis=1) - 1
    own, best = by_image[captions, owners], np.full(by_image.shape[1], -np.inf)
    np.maximum.at(best, owners, own)
    return image_ranks, (by_image >= best).sum(axis=0) - np.bincount(owners, own >= best[owners]).astype(np.int64)


def recalls(image_ranks: np.ndarray, caption_ranks: np.ndarray) -> Figures:
    directions = {"text_to_image": image_ranks, "image_to_text": caption_ranks}
    figures = {f"{name}_r{k}": percent((own < k).mean()) for name, own in directions.items() for k in DEPTHS}
    return figures | {"mean_recall": round(float(np.mean([*figures.values()])), 2)}


def folds(owners: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The captions and the images of each fold of the 1K protocol, if there are several whole thousands of images."""
    images = int(owners.max()) + 1
    parts = np.split(np.arange(images), images // FOLD) if images > FOLD and images % FOLD == 0 else []
    return [(np.flatnonzero(np.isin(owners, own)), own) for own in parts]


def pooled(by_fold: list[tuple[np.ndarray, np.ndarray]]) -> Figures:
    """From each fold's `ranks`."""
    if not by_fold:
        return {}
    return {"by_type": {f"1K, {len(by_fold)} folds": recalls(*map(np.concatenate, zip(*by_fold, strict=True)))}}
