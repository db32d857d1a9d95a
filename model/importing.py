"""`import-checkpoint`: turn another project's checkpoint into a run."""

from dataclasses import dataclass
from pathlib import Path

from ..pipeline.errors import UserError, listing
from ..pipeline.hub import model_name
from ..pipeline.workspace import Workspace, locked
from .runs import Run

AUTHORS_TOKENIZER = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class ImportResult:
    run: str
    folder: str
    parameters: int
    dropped: list[str]
    """The file's keys that are known and not needed: the CNN and the pre-training heads."""
    untrained: list[str]
    """The weights that the file has no values for: the last layer, after pre-training alone."""


def import_checkpoint(
    checkpoint: str | Path,
    *,
    config: str | Path | None = None,
    tokenizer: str | Path | None = None,
    task: str | None = None,
    answers: str | Path | None = None,
    run: str | None = None,
    workdir: str | Path | None = None,
) -> ImportResult:
    """Import a `.model` file of VL-BERT or VL-BERT-Graph, or a folder of OSCAR's or VinVL's."""
    path = Path(checkpoint).expanduser()
    path = path.parent if path.name == "pytorch_model.bin" else path
    if not path.exists():
        raise UserError(f"There is no {path}. Give a VL-BERT file, which ends in .model, or an OSCAR folder.")
    if config if path.is_dir() else task or answers:
        raise UserError("--config is for VL-BERT's files, and --task and --answers are for OSCAR's folders.")
    folder = path if path.is_dir() else path.parent
    config_path = None if path.is_dir() else Path(config) if config else _config_beside(path)
    if tokenizer is None:
        tokenizer = folder if (folder / "vocab.txt").exists() else AUTHORS_TOKENIZER
    target = Run.named(Workspace(workdir), run or (path.resolve().name if path.is_dir() else path.stem))
    _check_free(target)

    from .oscar.importer import read_folder
    from .pretrained import load_tokenizer
    from .refer.importer import read_checkpoint
    from .weights import save_tensors

    if config_path:
        model, dropped, untrained = read_checkpoint(path, config_path)
    else:
        (model, dropped), untrained = read_folder(path, task, Path(answers).expanduser() if answers else None), []
    tokenizer_json = load_tokenizer(model_name(tokenizer), model.architecture.encoder)
    with locked(target.folder):
        _check_free(target)
        save_tensors(target.best, model.state_dict(), {})
        target.create(model.architecture, tokenizer_json, {"imported_from": path.name})
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return ImportResult(target.name, str(target.folder), parameters, dropped, untrained)


def _check_free(run: Run) -> None:
    if run.exists():
        raise UserError(f"The run {run.name} exists. Give another name with --run.")


def _config_beside(checkpoint: Path) -> Path:
    found = sorted([*checkpoint.parent.glob("config.json"), *checkpoint.parent.glob("*.yaml")])
    if len(found) != 1:
        seen = f"several: {listing([file.name for file in found])}" if found else "none"
        raise UserError(
            f"Give the YAML file that {checkpoint.name} was trained with as --config. Beside it there are {seen}."
        )
    return found[0]
