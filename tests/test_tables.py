"""A table of image, phrase and box, as people make them."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from helpers import examples_in, only_set
from PIL import Image

from vlg.pipeline.decoding import decode, upright_size
from vlg.pipeline.splitting import SHARES
from vlg.pipeline.tables import Features

SIZES = {"a.png": (200, 100), "sub folder/b (1).png": (80, 160)}
ROWS = [
    ["a.png", 'the "red" café, left', 10, 20, 60.5, 70, "cup", "train"],
    ["a.png", "the same cup", 10, 20, 60.5, 70, "", "train"],
    ["a.png", "", 100, 0, 200, 50, "dog", ""],
    ["sub folder/b (1).png", "=SUM(A1)", 20, 40, 40, 120, "dog", "val"],
]
HEADER = ["image", "phrase", "x1", "y1", "x2", "y2", "name", "split"]
A_OBJECTS = [("cup", [10, 20, 60.5, 70]), ("dog", [100, 0, 200, 50])]
EXPECTED = [
    ("a.png", "train", 'the "red" café, left', [10, 20, 60.5, 70], A_OBJECTS),
    ("a.png", "train", "the same cup", [10, 20, 60.5, 70], A_OBJECTS),
    ("sub folder/b (1).png", "val", "=SUM(A1)", [20, 40, 40, 120], [("dog", [20, 40, 40, 120])]),
]


def delimited(rows, separator=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    return text.getvalue()


def with_boxes(columns, convert):
    rows = [[*row[:2], *convert(*row[2:6], *SIZES[row[0]]), *row[6:]] for row in ROWS]
    return [[*HEADER[:2], *columns.split(), *HEADER[6:]], *rows]


def json_lines(rows):
    return "\n\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:])


CLEAN = delimited([HEADER, *ROWS])
SAVED = {
    "clean.csv": CLEAN,
    "excel.CSV": delimited([HEADER, *ROWS], ending="\r\n").encode("utf-8-sig"),
    "unicode.txt": delimited([HEADER, *ROWS], "\t", "\r\n").encode("utf-16"),
    "german.csv": "sep=;\n" + delimited([HEADER, *ROWS], ";").replace("60.5", "60,5"),
    "titled.csv": delimited([["My labels"], [], ["", *HEADER, ""], *(["", *row, ""] for row in ROWS), [""] * 10]),
    "joined.tsv": delimited([HEADER, *ROWS[:2], HEADER, *ROWS[2:]], "\t"),
    "spelt.csv": CLEAN.replace(",".join(HEADER), "File Name, Sentence ,X_min (px),Y_min,X_max,Y_max,Category,SPLIT")
    .replace(",val", ",Validation")
    .replace("sub folder/", ".\\sub folder\\"),
    "xywh.csv": delimited(with_boxes("x y width height", lambda a, b, c, d, *_: (a, b, c - a, d - b))),
    "sized.csv": delimited(with_boxes("width height xmin ymin xmax ymax", lambda a, b, c, d, w, h: (w, h, a, b, c, d))),
    "both-sizes.csv": delimited(
        with_boxes("width height x y box_width box_height", lambda a, b, c, d, w, h: (w, h, a, b, c - a, d - b))
    ),
    "cases.csv": CLEAN.replace("dog,val", "DOG,val"),
    "yolo.csv": delimited(
        with_boxes("cx cy w h", lambda a, b, c, d, w, h: ((a + c) / 2 / w, (b + d) / 2 / h, (c - a) / w, (d - b) / h))
    ),
    "one-cell.csv": delimited(with_boxes("box_xyxy", lambda *box: [list(box[:4])])),
    "lines.jsonl": json_lines(with_boxes("bbox_xywh", lambda a, b, c, d, *_: [[a, b, c - a, d - b]])),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data/sub folder").mkdir(parents=True)
    for name, size in SIZES.items():
        Image.new("RGB", size).save(tmp_path / "data" / name)
    return tmp_path / "data"


@pytest.fixture
def extract(vlg, folder):
    def run(contents, name="labels.csv", how=vlg.json):
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return how("extract-rois", folder / name, "--boxes", "annotated", "--backbone", "none")

    return run


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_clean_result(extract, name):
    extract(SAVED[name], name)
    assert examples_in() == EXPECTED


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (delimited(with_boxes("bbox", lambda *box: [list(box[:4])])), "two corners, or a corner and a size?"),
        (CLEAN.replace("x2,y2", "a,b"), "has no box among"),
        (CLEAN.replace("phrase", "words"), "no header with the columns image and phrase"),
        (CLEAN.replace("phrase", "text").replace("name", "caption"), "Which is the phrase?"),
        (CLEAN.replace("name", "X1"), "more than one column called X1, x1"),
        (CLEAN.encode("cp1252"), "Save it in UTF-8"),
        (CLEAN.replace("the same cup", "the same, cup"), "line 3 has 9 cells"),
        (CLEAN.replace("the same cup", '"the same cup'), "line 3: unexpected end of data"),
        (CLEAN.replace("100,0,200", "100,,200"), "line 4: the box (100, blank, 200, 50) is not four numbers"),
        (CLEAN.replace("100,0,200", "nan,0,200"), "is not four numbers"),
        (CLEAN.replace("100,0,200", '100,0,"1,200"'), "may mark decimals or thousands"),
        (CLEAN.replace("100,0,200", "100,0,20"), "end before they start on lines 4"),
        (CLEAN.replace("100,0,200", "300,0,400"), "outside their picture, on lines 4 (200 x 100)"),
        (CLEAN.replace("20,40,40,120", ",,,"), "line 5 has a phrase and no box"),
        (CLEAN.replace("a.png,the same", ",the same"), "line 3 names no image"),
        (CLEAN.replace(",val", ","), "no split on lines 5"),
        (CLEAN.replace("a.png", "../a.png"), "must stay inside"),
        (CLEAN.replace("a.png,the same", "gone.png,the same"), "gone.png (missing)"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(extract, vlg, contents, message):
    assert message in extract(contents, how=vlg.error)


def test_full_paths_into_the_folder_work_and_a_resized_picture_is_noticed(extract, folder):
    extract(SAVED["yolo.csv"].replace("a.png", str(folder / "a.png")))
    assert examples_in() == EXPECTED
    Image.new("RGB", (400, 100)).save(folder / "a.png")
    extract(SAVED["yolo.csv"].replace("a.png", str(folder / "a.png")))
    assert examples_in()[0][3] == [20, 20, 121, 70]


def test_with_no_split_column_images_are_split_and_none_moves_when_more_come(extract, folder):
    def splits(count):
        for number in range(count):
            shutil.copy(folder / "a.png", folder / f"{number}.png")
        rows = [[f"{number}.png", text, 1, 1, 9, 9] for number in range(count) for text in ("one", "two")]
        extract(delimited([HEADER[:6], *rows]))
        pairs = {(name, split) for name, split, *_ in examples_in()}
        assert len(pairs) == count
        return dict(pairs)

    few, many = splits(2), splits(400)
    assert sorted(few.values()) == ["train", "val"] and few.items() <= many.items()
    assert [np.mean([own == split for own in many.values()]) for split in SHARES] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.07
    )


def test_boxes_land_on_the_right_pixels_of_every_kind_of_picture(vlg, folder, tiny_resnet, tmp_path):
    upright = np.zeros((64, 96), np.uint8)
    upright[:32, 48:] = 255
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(upright).convert("RGB").save(folder / "rgb.png")
    Image.fromarray(upright).save(folder / "grey.png")
    Image.fromarray(np.rot90(upright)).save(folder / "exif.png", exif=turned)
    Image.fromarray(upright.astype(np.uint16) * 257).save(folder / "deep.png")
    Image.fromarray(np.dstack([upright * 0] * 3 + [255 - upright])).save(folder / "clear.png")
    Image.fromarray(upright).convert("CMYK").save(folder / "print.tiff")
    names = "rgb.png", "grey.png", "exif.png", "deep.png", "clear.png", "print.tiff"
    rows = [[name, "it", *box, "", "train"] for name in names for box in ((48, 0, 96, 32), (0, 32, 48, 64))]
    (folder / "labels.csv").write_text(delimited([HEADER, *rows]))
    result = vlg.json("extract-rois", folder, "--boxes", "annotated", "--backbone", tiny_resnet, "--image-size", 64)
    assert list(result["untidy"]) == ["boxes with no category name"]
    features = only_set(tmp_path / "work", "regions").shards[0].read(Features).features.reshape(len(names), 3, -1)
    assert (features == features[0]).all() and not np.allclose(features[0, 1], features[0, 2], atol=0.01)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("image,phrase,x (centre),y (centre),w,h\na.png,it,9,9,4,4", "note in x (centre)"),
        ("image,phrase,x (%),y (%),w,h\na.png,it,9,9,4,4", "note in x (%)"),
        ("image,phrase,x,y,w,h\na.png,it,0.5,0.5,0.2,0.2", "centre, or its top left"),
        ('{"image": "a.png", "phrase": ["a", "b"], "box_xyxy": [1, 1, 9, 9]}', "line 1: the phrase must be text"),
        ("image,phrase,x,y,w,h\na.png,it,\x1b[2J,9,4,4", "\\x1b[2J"),
    ],
)
def test_what_could_be_misread_is_asked_about(vlg, extract, contents, message):
    assert message in extract(contents, how=vlg.error)


def test_images_keep_their_splits_after_the_split_column_goes(extract, folder):
    for number in range(41):
        Image.new("RGB", (20, 20)).save(folder / f"{number}.png")
    rows = [f"{number}.png,it,1,1,9,9" for number in range(41)]
    extract("\n".join(["image,phrase,x1,y1,x2,y2,split", *(f"{row},train" for row in rows[:40])]))
    splits = []
    for count in (40, 41):
        extract("\n".join(["image,phrase,x1,y1,x2,y2", *rows[:count]]))
        splits.append({name: split for name, split, *_ in examples_in()})
    assert splits[0].items() < splits[1].items() and len(set(splits[0].values())) == 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_a_turned_picture_has_the_size_that_it_decodes_to(tmp_path, suffix):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (100, 60)).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    assert upright_size(path) == decode(path).size == (60, 100)
