"""`predict` for OSCAR's tasks: a photograph, or a folder of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..model.predictions import Replies
from ..model.runs import Run
from ..pipeline.errors import UserError
from ..pipeline.pictures import Album, BadPictures
from ..pipeline.progress import progress
from .describer import Describer
from .given import given_boxes

PICTURE_SUFFIXES = ".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic"


def describe_pictures(
    path: Path,
    sentences: list[str],
    second_image: str | Path | None,
    captioning: dict[str, Any],
    candidates: tuple[Sequence[str], str | Path | None],
    model: dict[str, Any],
) -> Replies:
    """In a folder, a picture that cannot be read is named and the others are still done."""
    album, names = Album(path.parent), [path.name]
    if path.is_dir():
        files = (file for file in sorted(path.iterdir()) if file.suffix.lower() in PICTURE_SUFFIXES)
        album, names = Album(path), [file.name for file in files if not file.name.startswith(".")]
    if not names:
        raise UserError(f"{path} holds no pictures.")
    given, describer = given_boxes(Run(model["run"]), *candidates, model["detector"], album, names), Describer(**model)
    writes = describer.run.task() == "caption" and not sentences and not second_image
    if describer.run.task() != "caption" and (any(captioning.values()) or not sentences):
        raise UserError(
            f"The run {describer.run.name} is for {describer.run.task()}. It needs a question or sentence after the "
            "picture, and takes no options for captions. To use another run, give --run."
        )
    replies, unreadable = [], []
    with progress("predicting", len(names), "images") as advance:
        for name in names:
            try:
                if writes:
                    replies.append(describer.caption(album.path / name, boxes=given(name), **captioning))
                else:
                    replies += describer.ask(album.path / name, sentences, second_image=second_image, boxes=given(name))
            except BadPictures as error:
                unreadable.append(str(error))
            advance(1)
    if not replies:
        raise UserError(" ".join(unreadable[:20]))
    return Replies(describer.run.name, describer.run.task(), replies, unreadable)
