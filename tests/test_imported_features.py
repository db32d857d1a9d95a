"""Ready-made features in bottom-up and OSCAR TSV files."""

import base64
import json
import tracemalloc

import numpy as np
import pytest
from helpers import only_set, regions_in

from vlg.pipeline import extract_rois
from vlg.pipeline.tables import Features

BOXES = np.float32([[10, 20, 110, 70], [0, 0, 50, 100]])  # in a picture of 200 x 100
FEATURES = np.arange(16, dtype=np.float32).reshape(2, 8)
OSCAR = np.hstack([FEATURES, [[0.05, 0.2, 0.55, 0.7, 0.5, 0.5], [0, 0, 0.25, 1, 0.25, 1]]]).astype(np.float32)
TAGS = [{"class": "chat noir é", "rect": BOXES[1].tolist()}, {"class": "dog", "rect": BOXES[0].tolist()}]


def encoded(array):
    return base64.b64encode(array.tobytes()).decode()


def six_columns(key, features=FEATURES):
    return f"{key}\t200\t100\t2\t{encoded(BOXES)}\t{encoded(features)}\r\n"


def ten_columns(key):
    classes = encoded(np.int64([1, 0]))
    return f"COCO_val2014_{key:012d}\t100\t200\t{classes}\t\t\t\t2\t{encoded(BOXES)}\t{encoded(FEATURES)}\n"


LAYOUTS = {
    "six": {"features.tsv": six_columns},
    "ten": {"features.tsv": ten_columns, "objects_vocab.txt": lambda key: "" if key else "chat noir é,cat\ndog\n"},
    "oscar, three": {
        "features.tsv": lambda key: f"{key}\t2\t{encoded(OSCAR)}\n",
        "predictions.tsv": lambda key: f"{key}\t{json.dumps({'image_w': 200, 'image_h': 100, 'objects': TAGS})}\n",
    },
    "oscar, two": {
        "features.tsv": lambda key: f"{key}\t{json.dumps({'num_boxes': 2, 'features': encoded(OSCAR)})}\n",
        "labels.tsv": lambda key: f"{key}\t{json.dumps(TAGS, ensure_ascii=False)}\r\n",
        "features.lineidx": lambda _: "7\n",
    },
}


def write_images(path, ids, size=(400, 100)):
    images = [{"id": n, "file_name": f"{n:012d}.jpg", "width": size[0], "height": size[1]} for n in ids]
    path.write_text(json.dumps({"images": images, "annotations": []}))
    return path


@pytest.fixture
def dataset(tmp_path):
    """Its pictures are twice as wide as those that the features came from."""
    return write_images(tmp_path / "instances.json", [1, 2])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_regions(vlg, dataset, tmp_path, layout):
    for name, row in LAYOUTS[layout].items():
        (tmp_path / name).write_bytes("".join(map(row, range(4))).encode())
    result = vlg.json("extract-rois", dataset, "--features", tmp_path / "features.tsv")
    names = ["", ""] if layout == "six" else ["dog", "chat noir é"]
    assert regions_in()["2"] == [("", [0, 0, 400, 100]), (names[0], [20, 20, 220, 70]), (names[1], [0, 0, 100, 100])]
    stored = only_set(tmp_path / "work", "regions").shards[0].read(Features).features
    assert stored[:3].tolist() == [FEATURES.mean(axis=0).tolist(), *FEATURES.tolist()]
    assert (result["backbone"], result["extracted_images"]) == ("imported", 2)
    assert vlg.json("extract-rois", dataset, "--features", tmp_path / "features.tsv")["extracted_images"] == 0


def test_real_bottom_up_rows(vlg, shared, tmp_path):
    dataset = write_images(tmp_path / "instances.json", [132417], (500, 333))
    result = vlg.json("extract-rois", dataset, "--features", shared / "data/bottom-up/train2014_obj36.tsv")
    name, (x1, y1, x2, _) = regions_in()["132417"][1]
    assert (result["regions"], result["feature_width"], name) == (37, 2048, "sky") and y1 < 30 and x2 - x1 > 200


def test_a_cut_row_gives_way_to_a_whole_one_and_is_reported(vlg, dataset, tmp_path):
    (tmp_path / "f.tsv").write_text(six_columns(1)[:-30] + "\n" + six_columns(2) + six_columns(1))
    text = vlg.text("extract-rois", dataset, "--features", tmp_path / "f.tsv")
    assert "f.tsv, line 1:" in text and "broken or repeated feature rows, skipped: 1" in text
    assert regions_in()["1"] == regions_in()["2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (six_columns(1), "1 of 2 images have no row"),
        (six_columns(1) + six_columns(2, FEATURES[:, :4]), "wide, and those before were"),
        (six_columns(1) + six_columns(2, FEATURES.ravel()[:-1]), "line 2: a column has 15 numbers"),
        (six_columns(1) + six_columns(2, FEATURES * np.nan), "not finite"),
        ("".join(f"{key}\t4\t{encoded(OSCAR)}\n" for key in (1, 2)), "do not end in a box's six"),
        (ten_columns(1) + ten_columns(2), "objects_vocab.txt"),
        ("1\ta\tb\tc\n2\ta\tb\tc\n", "it has 4 columns"),
    ],
    ids=range(7),
)
def test_bad_rows_are_refused(vlg, dataset, tmp_path, text, message):
    (tmp_path / "f.tsv").write_text(text)
    assert message in vlg.error("extract-rois", dataset, "--features", tmp_path / "f.tsv")


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(count):
        with (tmp_path / f"{count}.tsv").open("w") as file:
            file.writelines(six_columns(key, np.ones((2, 150_000), np.float32)) for key in range(count))
        dataset = write_images(tmp_path / f"{count}.json", range(count))
        tracemalloc.start()
        extract_rois(dataset, features=tmp_path / f"{count}.tsv", shard_size=2, workdir=tmp_path / str(count))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    few = peak(4)
    assert peak(40) < 1.2 * few


def test_a_run_keeps_to_the_features_that_it_was_trained_on(vlg, scenes, tiny_bert, tmp_path):
    everything = np.float32([[0, 0, 200, 100], [0, 0, 50, 25]])
    annotated = json.loads((scenes / "instances.json").read_text())["annotations"]
    for name, scale in (("one", 1), ("other", 2)):
        rows = []
        for key in range(40):
            x, y, w, h = next(own["bbox"] for own in annotated if own["image_id"] == key)
            everything[1] = np.float32([x, y, x + w, y + h]) / 128 * [200, 100, 200, 100]
            rows.append(six_columns(key, scale * FEATURES).replace(encoded(BOXES), encoded(everything)))
        (tmp_path / f"{name}.tsv").write_text("".join(rows))
        vlg.json("extract-rois", scenes, "--features", tmp_path / f"{name}.tsv")
    vlg.json("train", "--recipe=baseline", f"--set=encoder={tiny_bert}", "--set=steps=2", "--regions", "imported+one")
    assert vlg.json("eval")["boxes"] == "one.tsv"
    assert "one.tsv` or the same `--extractor`, and cannot use the region set imported+other" in vlg.error(
        "eval", "--regions", "imported+other"
    )
    assert "someone else's region features" in vlg.error("predict", scenes / "images/scene_00000.png", "it")


def test_an_imported_oscar_run_is_scored_on_imported_features_and_a_named_extractor_spans_files(vlg, shared, tmp_path):
    questions = {str(n): {"imageId": str(n), "question": "what is it", "answer": "dog"} for n in range(3)}
    for split in ("train", "val"):
        (tmp_path / f"{split}_questions.json").write_text(json.dumps(questions))
    (tmp_path / "answers.json").write_text(json.dumps({word: n for n, word in enumerate("abcdefghijk")}))

    def bring(value, *options):
        rows = (six_columns(n, np.full((2, 2048), value, np.float32)) for n in range(3))
        (tmp_path / "features.tsv").write_text("".join(rows))
        vlg.json("extract-rois", tmp_path, "--features", tmp_path / "features.tsv", *options)

    bring(1, "--extractor=frcnn")
    folder = shared / "oracles/checkpoints/oscar/vqa"
    vlg.json("import-checkpoint", folder, "--task=gqa", "--answers", tmp_path / "answers.json")
    assert vlg.json("eval", "--run=vqa")["splits"]["val"]["examples"] == 3
    vlg.json("train", "--set=init=vqa", "--set=steps=1")
    bring(2, "--extractor=frcnn")
    assert vlg.json("eval")["splits"]["val"]["accuracy"] == 100
    bring(2)
    assert "--extractor" in vlg.error("eval")
