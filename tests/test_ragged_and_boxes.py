import numpy as np
import pytest
from pycocotools import mask

from vlg.pipeline import boxes
from vlg.pipeline.ragged import Ragged, all_pairs


def rows(ragged):
    return [ragged[row].tolist() for row in range(len(ragged))]


@pytest.mark.parametrize("seed", range(20))
def test_ragged_operations_match_lists(seed):
    generator = np.random.default_rng(seed)
    count = generator.integers(1, 8)
    left, right = ([generator.integers(99, size=generator.integers(4)).tolist() for _ in range(count)] for _ in "lr")
    ragged, picked = Ragged.from_lists(left), generator.integers(count, size=5)
    assert rows(ragged.take(picked)) == [left[row] for row in picked]
    joined = Ragged.side_by_side([ragged, Ragged.constant(7, count), Ragged.from_lists(right)])
    assert rows(joined) == [[*a, 7, *b] for a, b in zip(left, right, strict=True)]
    first, second = all_pairs(ragged.lengths)
    assert list(zip(ragged.values[first], ragged.values[second], strict=True)) == [
        (a, b) for row in left for a in row for b in row
    ]


def test_strings_survive():
    strings = ["", "café", "左の男", "a\x00b\n", ""]
    assert Ragged.from_strings(strings).to_strings() == strings


def test_iou_matches_pycocotools():
    first, second = np.random.default_rng(0).uniform(0, 20, (2, 40, 4))
    ours = boxes.iou(boxes.from_xywh(first)[:, None], boxes.from_xywh(second)[None])
    np.testing.assert_allclose(ours, mask.iou(first, second, [0] * 40), atol=1e-12)


@pytest.mark.parametrize(
    ("box", "counts"), [((0, 0, 10, 5), True), ((0, 0, 10, 4.8), False), ((1.8, 1.8, 10, 10), True)]
)
def test_the_cases_that_tell_published_metrics_apart(box, counts):
    assert (boxes.iou(boxes.from_xywh(np.array(box)), np.array([0, 0, 10, 10])) >= boxes.IOU_THRESHOLD) == counts


def test_a_box_with_no_area_matches_only_itself():
    line = np.array([3.0, 1, 3, 9])
    assert boxes.iou(np.array([line, line + 1, [0, 0, 10, 10]]), line).tolist() == [1, 0, 0]
