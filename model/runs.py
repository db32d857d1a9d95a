"""A run's folder. It holds all that is needed to use the model, so it can be copied anywhere."""

import json
import re
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from ..pipeline.corpus import REFER
from ..pipeline.errors import UserError, blame, listing
from ..pipeline.files import append_text, write_text
from ..pipeline.hub import asking_hub_once
from ..pipeline.manifests import has_manifest, read_manifest, write_manifest
from ..pipeline.progress import log
from ..pipeline.workspace import Workspace
from .oscar.architecture import OscarArchitecture
from .refer.architecture import Architecture

LATEST = ".latest"  # a file among the runs that names the one last trained


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def named(cls, workspace: Workspace, name: str) -> "Run":
        """The place for a run, which need not exist yet."""
        if not name or name.startswith(".") or Path(name).name != name:
            raise UserError(f"{name!r} cannot name a run. Give a plain name, with no slash and no leading dot.")
        return cls(workspace.root / "runs" / name)

    @classmethod
    def find(cls, workspace: Workspace, name_or_path: str | Path | None) -> "Run":
        """An existing run: by name, by path, by its name on the hub, or the one last trained."""
        runs = workspace.root / "runs"
        if name_or_path is None and (runs / LATEST).exists():
            name_or_path = (runs / LATEST).read_text(encoding="utf-8", errors="replace")
        if name_or_path is not None:
            for folder in (runs / name_or_path, Path(name_or_path).expanduser()):
                if cls(folder).exists():
                    return cls(folder.resolve())
            if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(name_or_path)) and not Path(name_or_path).parent.exists():
                return cls(_download(str(name_or_path)))
        names = sorted(folder.name for folder in runs.glob("*") if cls(folder).exists())
        problem = (
            f"There is no run {name_or_path}." if name_or_path else f"No run has been trained in {workspace.root}."
        )
        raise UserError(f"{problem} " + (f"Its runs are: {listing(names)}." if names else "Run `vlg train` first."))

    @property
    def name(self) -> str:
        if self.folder.parent.name == "snapshots":  # the hub's cache: models--OWNER--NAME/snapshots/COMMIT
            return self.folder.parent.parent.name.rpartition("--")[2]
        return self.folder.name

    @property
    def best(self) -> Path:
        """The weights that scored best on validation."""
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        """The newest weights and, until the run ends, what is needed to carry on."""
        return self.folder / "last.safetensors"

    @property
    def previous(self) -> Path:
        """Until the run ends, what `last` was before, in case that is damaged."""
        return self.folder / "previous.safetensors"

    @property
    def result(self) -> Path:
        """Written when training ends."""
        return self.folder / "result.json"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    def exists(self) -> bool:
        return has_manifest(self.folder / "run.json")

    def require_best(self) -> None:
        if not self.best.exists():
            if self.result.exists() or "recipe" not in self.manifest():
                raise UserError(f"{self.best} is gone. {self.mend()}")
            raise UserError(f"The run {self.name} has not finished an epoch, so it has no weights to use.")

    def command(self) -> str | None:
        """One that carries on with the run, wherever its folder now is. An imported run has none."""
        words = ["vlg", "train", "--run", self.name, "--recipe", str(self.folder / "recipe.yaml")]
        return shlex.join(words + options) if (options := self.manifest().get("options")) else None

    def mend(self) -> str:
        """What to do about its best weights, if they are damaged."""
        if not (command := self.command()):
            return "Restore it, or delete its folder and import it again."
        return f"Restore it, or make it again in the workspace that trained it. Run `{command}`."

    def tokenizer(self) -> str:
        """As the JSON that the `tokenizers` library reads."""
        return read_manifest(self.folder / "vocabulary.json")["tokenizer"]

    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder / "run.json")

    def task(self) -> str:
        return self.manifest()["architecture"].get("task", REFER)

    def architecture(self) -> Architecture | OscarArchitecture:
        return (Architecture if self.task() == REFER else OscarArchitecture).from_dict(self.manifest()["architecture"])

    def require_task(self, work: str, *tasks: str) -> None:
        if self.task() not in tasks:
            raise UserError(
                f"{work} needs a run for {' or '.join(tasks)}, and {self.name} is for {self.task()}. "
                f"Give another with --run, or train one with --task {tasks[0]}."
            )

    def create(
        self, architecture: Architecture | OscarArchitecture, tokenizer_json: str, origin: dict[str, Any]
    ) -> None:
        """`origin` says where the weights come from: a recipe and its data, or an imported file."""
        write_manifest(self.folder / "vocabulary.json", {"tokenizer": tokenizer_json})
        if "recipe" in origin:
            write_text(self.folder / "recipe.yaml", yaml.safe_dump(origin["recipe"], sort_keys=False))
        write_manifest(self.folder / "run.json", {**origin, "architecture": asdict(architecture)})

    def images(self) -> frozenset[str]:
        """The keys of the images that it and its ancestors trained on. An imported run does not say."""
        path = self.folder / "images.json"
        return frozenset(read_manifest(path)["images"] if has_manifest(path) else ())

    def record_images(self, keys: frozenset[str]) -> None:
        write_manifest(self.folder / "images.json", {"images": sorted(keys)})

    def mark_latest(self) -> None:
        write_text(self.folder.parent / LATEST, self.name)

    def log_metrics(self, record: dict[str, Any]) -> None:
        append_text(self.metrics, json.dumps(record) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        """Less any line that a kill cut short, or that is damaged past reading."""
        records = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with suppress(ValueError):
                if "step" in (record := json.loads(line)):
                    records.append(record)
        return records

    def forget_metrics_after(self, step: int) -> None:
        """Drop what was logged after the checkpoint that training resumes from."""
        kept = [record for record in self.read_metrics() if record["step"] <= step]
        write_text(self.metrics, "".join(json.dumps(record) + "\n" for record in kept))


def _download(name: str) -> Path:
    """All of a run but what only resuming needs."""
    from huggingface_hub import snapshot_download

    log.info("Looking for the run %s on the Hugging Face hub.", name)
    with blame(f"There is no run {name} here, and the hub does not give one"), asking_hub_once(name):
        # That file first, so as not to fetch gigabytes of some other kind of model.
        if not Run(Path(snapshot_download(name, allow_patterns="run.json"))).exists():
            raise ValueError("that repository has no run.json")
        return Path(
            snapshot_download(name, ignore_patterns=["last.safetensors", "previous.safetensors", "tensorboard/*"])
        )
