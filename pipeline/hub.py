"""Pretrained models by hub name or local path."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import UserError, blame
from .progress import log

HUB_SECONDS = 10
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"


def model_name(name: str | Path) -> str:
    """A hub name as it is; a local path made absolute, so that it means the same from any folder or worker."""
    path = Path(name).expanduser()
    if path.exists():
        return str(path.resolve())
    if path.is_absolute() or str(name).startswith((".", "~")) or len(path.parts) > 2:
        raise UserError(f"The model {name} does not exist. Give a path that does, or a name on the Hugging Face hub.")
    return str(name)


def short_name(name: str) -> str:
    return Path(name).name.removesuffix(".gz").removesuffix(".txt").removesuffix(".json").removesuffix(".tsv")


@contextmanager
def loading(name: str, role: str, option: str, uses_transformers: bool = True) -> Iterator[None]:
    """Load a model without the libraries' chatter, and with one clear message if it cannot be had."""
    log.info("Loading the %s %s.", role, name)
    if uses_transformers:
        hush_transformers()
    mend = f"Check the name and your access to the hub, or give another model or a local folder with {option}."
    with blame(f"Cannot load the {role} {name}", mend), asking_hub_once(name), _refusing_code():
        yield


@contextmanager
def asking_hub_once(name: str) -> Iterator[None]:
    """Ask the hub once, and use only what is cached if it does not answer.

    The libraries would retry each of a model's files for half a minute.
    """
    from huggingface_hub import constants, get_session

    was_offline = constants.HF_HUB_OFFLINE
    if not was_offline and not Path(name).exists():
        try:
            answer = get_session().head(f"{constants.ENDPOINT}/{name}/resolve/main/config.json", timeout=HUB_SECONDS)
            constants.HF_HUB_OFFLINE = answer.status_code >= 500
        except Exception:  # of requests or of httpx, by the hub library's version
            constants.HF_HUB_OFFLINE = True
    try:
        yield
    except Exception as error:
        if constants.HF_HUB_OFFLINE and not was_offline and not isinstance(error, UserError):
            raise OSError(f"{constants.ENDPOINT} does not answer, and no whole copy is cached") from error
        raise
    finally:
        constants.HF_HUB_OFFLINE = was_offline


def hush_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def read_weights(path: Path) -> Any:
    """A safetensors or PyTorch file that holds no code."""
    import torch
    from safetensors.torch import load_file

    with _refusing_code():
        return load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)


@contextmanager
def _refusing_code() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch's own message advises running the file's code
        if not any(isinstance(own, pickle.UnpicklingError) for own in _causes(error)):
            raise
        raise ValueError("it is another kind of file, or it names code, which vlg never runs") from error


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__context__)] if error else []


def weights_in(folder: Path) -> Path:
    return next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), folder / WEIGHT_FILES[0])
