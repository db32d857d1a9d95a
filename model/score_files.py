"""A split's predictions, and beside them their score with what it was computed from."""

import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from ..pipeline.files import atomically, fingerprint, read_manifest, write_manifest
from ..pipeline.workspace import Workspace
from .data import Data
from .runs import Run


class ScoreFiles:
    def __init__(self, workspace: Workspace, run: Run, split: str, suffix: str) -> None:
        is_own = run.folder.parent == workspace.root / "runs"
        name = run.name if is_own else f"{run.name}-{fingerprint(str(run.folder))[:6]}"
        self.predictions = workspace.root / "predictions" / name / f"{quote(split, safe='+ ')}{suffix}.jsonl"
        self.summary = self.predictions.with_suffix(".json")

    @staticmethod
    def inputs(run: Run, data: Data, device: str, precision: str) -> str:
        checkpoint = run.best.stat()
        return fingerprint(
            checkpoint.st_size, checkpoint.st_mtime_ns, data.corpus.inputs, data.digest(), device, precision
        )

    def read(self, inputs: str) -> dict[str, Any] | None:
        if self.summary.exists() and self.predictions.exists():
            saved = read_manifest(self.summary)
            if saved["inputs"] == inputs:
                return saved["score"]
        return None

    def write_predictions(self, records: Iterable[dict[str, Any]]) -> None:
        self.summary.unlink(missing_ok=True)  # so that it never vouches for other predictions
        with atomically(self.predictions) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def write_score(self, inputs: str, heading: dict[str, Any], score: dict[str, Any]) -> None:
        write_manifest(self.summary, {**heading, "inputs": inputs, "score": score})
