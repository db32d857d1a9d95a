"""A split's predictions, and beside them their score with what it was computed from."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import quote

from ..pipeline.digests import FileDigests, fingerprint
from ..pipeline.files import atomically, remove_partials
from ..pipeline.manifests import read_cache, write_cache
from ..pipeline.progress import log
from ..pipeline.workspace import Workspace, locked
from .checkpoints import checksum_of
from .data import Data
from .ranks import Ranks
from .runs import Run


class ScoreFiles:
    def __init__(self, workspace: Workspace, run: Run, split: str, suffix: str) -> None:
        is_own = run.folder.parent == workspace.root / "runs"
        name = run.name if is_own else f"{run.name}-{fingerprint(str(run.folder))[:6]}"
        self.predictions = workspace.root / "predictions" / name / f"{quote(split, safe='+ ')}{suffix}.jsonl"
        self.summary = self.predictions.with_suffix(".json")

    @staticmethod
    def inputs(run: Run, data: Data, device: str, precision: str) -> str:
        return fingerprint(checksum_of(run.best, run.mend()), data.corpus.inputs, data.digest(), device, precision)

    def read(self, inputs: str) -> dict[str, Any] | None:
        if not (self.predictions.exists() and (saved := read_cache(self.summary, inputs))):
            return None
        for name, digest in saved["files"].items():
            if FileDigests().of_model(str(path := self.predictions.with_name(name))) != digest:
                log.warning("%s is gone or has changed, so it is made again.", path)
                return None
        return saved["score"]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Taken before the scoring, so that a folder that cannot be written to costs no time."""
        with locked(self.predictions.parent, wait=True):
            remove_partials(self.predictions.parent)
            yield

    def write_predictions(self, records: Iterable[dict[str, Any]]) -> None:
        with atomically(self.predictions) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def write_score(self, inputs: str, heading: dict[str, Any], score: dict[str, Any]) -> None:
        names = filter(None, [self.predictions.name, score.get("submission")])
        files = {name: FileDigests().of_file(self.predictions.with_name(name)) for name in names}
        write_cache(self.summary, {**heading, "files": files, "score": score}, inputs)


def scores_of(
    files: dict[str, ScoreFiles], inputs: str, compute: Callable[[list[str]], dict[str, dict[str, Any]]]
) -> dict[str, dict[str, Any]]:
    """Each split's saved score. `compute` makes and saves those of the splits that have none."""
    ranks = Ranks.from_environment()
    # Processes could disagree about what is saved, and one would then wait for ever.
    scores = {split: own.read(inputs) if ranks.count == 1 else None for split, own in files.items()}
    if missing := [split for split, score in scores.items() if score is None]:
        with files[missing[0]].claimed() if ranks.leads else nullcontext():
            scores |= compute(missing)
    return {split: {**(scores[split] or {}), "predictions": str(own.predictions)} for split, own in files.items()}
