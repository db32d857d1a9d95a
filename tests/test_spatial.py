"""Spatial edges, and mirrored examples."""

import math

import numpy as np
import pytest
import torch
from helpers import editing
from pycocotools import mask

from vlg.model import Recipe
from vlg.model.data import Data
from vlg.model.lexicon import Lexicon
from vlg.model.pretrained import start_from_bert
from vlg.model.refer.stream import ReferStream
from vlg.pipeline.edge_types.spatial import CHANNELS, RANK_DECAY, mirrored, spatial_edges
from vlg.pipeline.ragged import Ragged
from vlg.pipeline.tables import Boxes, Names
from vlg.pipeline.vectors import count_strings
from vlg.pipeline.words import swap_sides
from vlg.pipeline.workspace import Workspace


def edges_of(*images, size=(200, 100)):
    """Each image is a list of (name id, box), to which the whole image is added."""
    boxes = Ragged.from_arrays([np.float32([(0, 0, *size), *(box for _, box in image)]) for image in images])
    names = Names([], Ragged.from_lists([[0, *(name for name, _ in image)] for image in images]))
    stored = spatial_edges(Boxes(np.float32([size] * len(images)), boxes), names)
    return [row.reshape(len(image) + 1, len(image) + 1, -1) for row, image in zip(stored.rows(), images, strict=True)]


def random_image(generator):
    corners = np.sort(generator.integers(0, 26, (generator.integers(0, 9), 2, 2)), axis=1).reshape(-1, 4)
    return [(generator.integers(3), (box + np.array([0, 0, 1, 1])) * 4) for box in corners]


def test_a_pair_worked_by_hand():
    [edges] = edges_of([(1, (0, 0, 100, 50)), (1, (50, 0, 200, 100))])
    expected = {
        "both are regions": 1,
        "IoU": 2500 / 17500,
        "share of i inside j": 1 / 2,
        "share of j inside i": 1 / 6,
        "area of the box around both": 1,
        "distance": math.hypot(0.375, 0.25),
        "rightward": 0.375,
        "downward": 0.25,
        "log width ratio": math.log(1.5) / 2,
        "log height ratio": math.log(2) / 2,
        "same kind": 1,
        "same kind, side": 1,
        "i rank from left": 1,
        "i rank from right": RANK_DECAY,
        "i rank by size": RANK_DECAY,
        "j rank from left": RANK_DECAY,
        "j rank from top": RANK_DECAY,
    }
    assert {name: edges[1, 2, CHANNELS.index(name)] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_rank_counts_only_sizeable_boxes_of_one_kind():
    people = [(1, (left, 0, left + 30, 90)) for left in (100, 20, 60)]
    [edges] = edges_of([*people, (2, (0, 0, 30, 90)), (1, (0, 0, 5, 9))])
    ranks = edges[1:4, 0, CHANNELS.index("i rank from left")]
    assert ranks == pytest.approx([RANK_DECAY**2, 1, RANK_DECAY], abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_random_boxes_match_pycocotools_and_their_mirror_image(seed):
    generator, size = np.random.default_rng(seed), (128, 128)
    images = [random_image(generator) for _ in range(6)]
    flipped = [[(name, (128 - x2, y1, 128 - x1, y2)) for name, (x1, y1, x2, y2) in image] for image in images]
    for image, edges, others in zip(images, edges_of(*images, size=size), edges_of(*flipped, size=size), strict=True):
        xywh = [(0, 0, *size), *((x1, y1, x2 - x1, y2 - y1) for _, (x1, y1, x2, y2) in image)]
        xywh = np.float64(xywh)
        np.testing.assert_allclose(edges[..., CHANNELS.index("IoU")], mask.iou(xywh, xywh, [0] * len(xywh)), atol=1e-3)
        np.testing.assert_array_equal(edges, edges_of(image, size=size)[0])
        np.testing.assert_allclose(mirrored(edges), others, atol=1e-3)


def test_boxes_with_no_area_give_finite_edges():
    assert np.isfinite(edges_of([(1, (5, 5, 5, 5)), (1, (200, 100, 200, 100))])[0]).all()


def test_sides_are_swapped_only_where_a_word_names_one():
    words = "left Right leftmost right-hand bottomright upright bright leftovers rights"
    assert swap_sides(words) == "right left rightmost left-hand bottomleft upright bright leftovers rights"


def stream_of(bert, mirror):
    data = Data.for_recipe(Workspace(), Recipe(edge_types=("spatial",)), None, [])
    words, names = count_strings(data.corpus, data.regions)
    lexicon = Lexicon.build(start_from_bert(str(bert)).tokenizer_json, [*words, *names], 36)
    return ReferStream(data, lexicon, "train", 10_000, torch.device("cpu"), mirror=mirror)


def test_a_mirrored_example_is_that_of_a_mirrored_dataset(vlg, own_scenes, tiny_bert):
    vlg.json("extract-rois", own_scenes, "--backbone", "none")
    plain, mixed = (stream_of(tiny_bert, mirror).samples(0) for mirror in (False, True))
    with editing(own_scenes) as (refs, instances):
        for bbox in (annotation["bbox"] for annotation in instances["annotations"]):
            bbox[0] = 128 - bbox[0] - bbox[2]
        for sentence in (sentence for ref in refs for sentence in ref["sentences"]):
            sentence["sent"] = sentence["sent"].replace("left", "@").replace("right", "left").replace("@", "right")
    vlg.json("extract-rois", own_scenes, "--backbone", "none")

    mirrors = []
    for sample, as_written, flipped in zip(mixed, plain, stream_of(tiny_bert, False).samples(0), strict=True):
        is_mirrored = sample.token_ids.tolist() != as_written.token_ids.tolist()
        expected = flipped if is_mirrored else as_written
        np.testing.assert_array_equal(sample.token_ids, expected.token_ids)
        np.testing.assert_array_equal(sample.right, expected.right)
        np.testing.assert_allclose(sample.regions.boxes, expected.regions.boxes, atol=1e-6)
        np.testing.assert_allclose(sample.edges, expected.edges, atol=1e-3)
        words = len(sample.token_ids)
        assert sample.edges[words:-1, words:-1, 0].all() and sample.edges[..., 0].sum() == len(sample.right) ** 2
        if as_written.token_ids.tolist() != flipped.token_ids.tolist():
            mirrors.append(is_mirrored)
    assert len(mirrors) > 50 and 0.3 < np.mean(mirrors) < 0.7
