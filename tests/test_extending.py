"""A dataset format, an edge type and a task are each one new file."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from processes import VLG

from vlg.workflows.task_scenes import draw_task_dataset

ROOT = Path(__file__).parents[1]
NEW_FILES = {
    "pipeline/readers/notes.py": """
from collections import Counter
import numpy as np
from ..corpus import Corpus, Example, Image, Source

FORMAT = "notes"

def find(request):
    return Source(FORMAT, "notes", (request.data,), ()) if request.data.suffix == ".notes" else None

def read(source):
    boxes, texts = np.float32([[0, 0, 4, 4], [5, 5, 9, 9]]), source.files[0].read_text().splitlines()
    examples = [Example(text, "train", text, box) for text, box in zip(texts, boxes)]
    return Corpus([Image("1", "1.jpg", 9, 9, boxes, ["dog", "dog"], examples)], Counter())
""",
    "pipeline/edge_types/products.py": """
from dataclasses import replace
from .differences import TYPES as GLOVE

def expand(stored, view):
    vectors = stored[view.example][view.nodes]
    return vectors[None] * vectors[:, None]

TYPES = {"products": replace(GLOVE["glove"], expand=expand)}
""",
    "model/tasks/counting.py": """
from dataclasses import replace
import torch
from ..oscar.reader import about
from ..oscar.task import Judged, Task

class Counting(Task):
    data_of = "caption"

    @classmethod
    def heads(cls, recipe, items):
        return {"classes": 3}

    def batch(self, items, others, recipe, random):
        batch = self.collate([self.triple([], item.picture) for item in items])
        return replace(batch, targets=torch.tensor([len(item.picture.names) for item in items]))

    def loss(self, model, recipe, outputs, batch):
        return torch.nn.functional.cross_entropy(outputs.classes, batch.targets)

    def judge(self, reader, shelf, split, options):
        def work(items):
            counts = reader.classes(self.triple([], item.picture) for item in items).argmax(axis=1).tolist()
            return [about(item.picture) | {"count": count} for item, count in zip(items, counts)]

        records = reader.records(shelf, split, work)
        return Judged(records, {"accuracy": 100 * sum(own["count"] == 2 for own in records) / len(records)})

TASK = Counting
""",
}


@pytest.fixture
def extended(tmp_path):
    for folder in ("model", "pipeline", "report", "workflows"):
        shutil.copytree(ROOT / folder, tmp_path / "vlg" / folder)
    shutil.copy(ROOT / "cli.py", tmp_path / "vlg")
    for name, text in {"__init__.py": "", **NEW_FILES}.items():
        (tmp_path / "vlg" / name).write_text(text)
    environment = os.environ | {"VLG_WORKDIR": str(tmp_path / "work")}
    return lambda *words: json.loads(subprocess.check_output([*VLG, *words, "--json"], cwd=tmp_path, env=environment))


def test_a_new_reader_and_edge_type(extended, tmp_path, glove, tiny_bert):
    (tmp_path / "my.notes").write_text("the left dog\nthe right dog")
    assert extended("extract-rois", "my.notes", "--backbone=none")["sentences"] == {"train": 2}
    assert extended("build-edges", "--type=products", "--model", glove)["name"] == "products-made-up"
    assert extended("train", f"--set=encoder={tiny_bert}", "--set=edge_types=products")["steps"] == 5


def test_a_new_task(extended, tmp_path, tiny_bert):
    draw_task_dataset(tmp_path / "data", "caption", {"train": 4, "val": 2})
    extended("extract-rois", "data", "--backbone=none")
    assert extended("train", "--task=counting", f"--set=encoder={tiny_bert}", "--set=epochs=9")["val_score"] == 100
    assert "count: 2" in Path(extended("report")["path"]).read_text()
