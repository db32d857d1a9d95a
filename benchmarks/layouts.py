"""One REFER folder's sentences and boxes, written again in each layout that vlg reads."""

import base64
import csv
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

FEATURE_ROWS, FEATURE_WIDTH = 10, 2048


def write_layouts(source, folder):
    """Returns the arguments of `extract-rois` for each."""
    source, folder = Path(source), Path(folder)
    refs, instances = pickle.loads((source / "refs(unc).p").read_bytes()), source / "instances.json"
    coco = json.loads(instances.read_bytes())
    boxes, images = {own["id"]: own["bbox"] for own in coco["annotations"]}, {own["id"]: own for own in coco["images"]}
    rows = [(ref["image_id"], own["sent"], boxes[ref["ann_id"]]) for ref in refs for own in ref["sentences"]]
    numbered = list(enumerate(rows))

    def written(name, contents):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return str(folder / name)

    with Path(table := written("table/labels.csv", "")).open("w", newline="") as file:
        csv.writer(file).writerows([["image", "phrase", *"xywh"], *([f"{i}.jpg", text, *box] for i, text, box in rows)])
    Image.new("RGB", (640, 640)).save(folder / "blank.jpg")
    for image_id in {row[0] for row in rows}:
        os.link(folder / "blank.jpg", folder / f"table/{image_id}.jpg")
    mdetr = {
        "images": [{"id": n, "original_id": image_id, "caption": text} for n, (image_id, text, _) in numbered],
        "annotations": [{"image_id": n, "bbox": box} for n, (*_, box) in numbered],
    }
    records = [
        {"image_id": image_id, "raw_anns": json.dumps({"bbox": box}), "sentences": [{"sent_id": n, "sent": text}]}
        for n, (image_id, text, box) in numbered
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), parquet := written("parquet/train-0.parquet", ""))
    arrays = np.tile(np.float32([0, 0, 9, 9]), FEATURE_ROWS), np.ones(FEATURE_ROWS * FEATURE_WIDTH, np.float32)
    tail = "\t".join([str(FEATURE_ROWS), *(base64.b64encode(own.tobytes()).decode() for own in arrays)])
    features = "".join(f"{own['id']}\t{own['width']}\t{own['height']}\t{tail}\n" for own in images.values())
    detections = [{"image_id": own["image_id"], "bbox": own["bbox"], "category_id": 1} for own in coco["annotations"]]
    captions = {"images": coco["images"], "annotations": [{"image_id": row[0], "caption": row[1]} for row in rows]}
    questions = {
        str(n): {"imageId": str(image_id), "question": text, "answer": "yes"} for n, (image_id, text, _) in numbered
    }
    bare, joined = ["--backbone=none"], ["--backbone=none", f"--instances={instances}"]
    return {
        "CSV table": [table, "--boxes=annotated", *bare],
        "MDETR": [written("mdetr/finetune_refcoco_train.json", mdetr), *joined],
        "parquet": [parquet, *joined],
        "REFER with a file of detections": [str(source), "--boxes", written("detections.json", detections), *bare],
        "REFER with bottom-up features": [str(source), "--features", written("features.tsv", features)],
        "COCO captions": [written("captions/captions_train.json", captions), *joined],
        "GQA": [written("gqa/train_questions.json", questions), "--boxes=annotated", *bare],
    }
