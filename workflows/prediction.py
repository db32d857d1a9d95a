"""`predict`: point at things in a photograph, or in each photograph of a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..model import Answer, Predictions, Replies
from ..model.runs import Run
from ..pipeline.corpus import REFER
from ..pipeline.digests import FileDigests
from ..pipeline.errors import UserError, listing
from ..pipeline.files import atomically, read_text
from ..pipeline.pictures import Album, find_album, naming_bad_pictures, picture_sizes
from ..pipeline.progress import progress
from ..pipeline.readers.table import picture_folders, picture_names
from ..pipeline.readers.table_files import SUFFIXES, read_table
from ..pipeline.workspace import Workspace
from ..report.drawing import draw_answers
from .describing import describe_pictures
from .given import given_boxes
from .predictor import Predictor

SAVED_SUFFIXES = ".png", ".jpg", ".jpeg", ".webp"


def predict(
    image: str | Path,
    phrases: str | Sequence[str] = (),
    *,
    phrases_file: str | Path | None = None,
    run: str | Path | None = None,
    box: Sequence[str] = (),
    boxes: str | Path | None = None,
    detector: str | Path | None = None,
    images: str | Path | None = None,
    save: str | Path | None = None,
    second_image: str | Path | None = None,
    include: Sequence[str] = (),
    beams: int | None = None,
    sample: bool = False,
    constrained: bool = False,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Predictions | Replies:
    """`image` is a picture, or a table with the columns image and phrase. For many calls, keep a `Predictor`.

    Candidates are detected, unless each is given in `box` as "x1,y1,x2,y2,name", or `boxes` is a dataset or a file of
    detections that has the picture. `save` is a file to draw the answers in, or for a table a folder.

    With a run of one of OSCAR's tasks, `image` is a picture or a folder of them. For many calls, keep a `Describer`.
    """
    path, phrases = Path(image).expanduser(), [phrases] if isinstance(phrases, str) else list(phrases)
    if not path.exists():
        raise UserError(f"There is no file {image}. Give a picture, or a table with the columns image and phrase.")
    if phrases_file:
        phrases += filter(None, map(str.strip, read_text(Path(phrases_file).expanduser()).splitlines()))
    found_run = Run.find(Workspace(workdir), run)
    model: dict[str, Any] = {"run": found_run.folder, "detector": detector, "device": device, "precision": precision}
    captioning = {"include": include, "beams": beams, "sample": sample, "constrained": constrained}
    if found_run.task() != REFER:
        if save or images:
            raise UserError(
                f"--save and --images are for pointing, and the run {found_run.name} is for {found_run.task()}."
            )
        return describe_pictures(path, phrases, second_image, captioning, (box, boxes), model)
    if second_image or any(captioning.values()) or path.is_dir():
        raise UserError(f"The run {found_run.name} points at objects. It takes one picture and phrases, or a table.")
    if is_table := path.suffix.lower() in SUFFIXES:
        if phrases or box:
            raise UserError(f"{image} is a table, which has phrases of its own. For its boxes, give --boxes FILE.")
        album, requests = _read_requests(path, images)
    elif phrases:
        album, requests = Album(path.parent), [(path.name, phrase) for phrase in phrases]
    else:
        raise UserError('Give a phrase after the picture, such as "the dog on the left".')
    by_picture = defaultdict(list)
    for number, (file_name, _) in enumerate(requests):
        by_picture[file_name].append(number)
    # All that can be refused quickly, before any model loads.
    picture_sizes(album, [*by_picture])
    given = given_boxes(found_run, box, boxes, detector, album, [*by_picture])
    targets = _targets(Path(save).expanduser(), album, [*by_picture], is_table) if save else {}

    predictor = Predictor(**model)
    answers: dict[int, Answer] = {}
    with progress("predicting", len(requests), "phrases") as advance, naming_bad_pictures(album, [*by_picture]):
        for file_name, numbers in by_picture.items():
            own = given(file_name)
            picture = album.open(file_name, own.size if own else ())
            found = predictor.predict(picture, [requests[number][1] for number in numbers], own)
            shown = file_name if is_table else str(image)
            answers |= {number: replace(answer, image=shown) for number, answer in zip(numbers, found, strict=True)}
            if targets:
                with atomically(targets[file_name]) as partial:
                    drawn = draw_answers(picture, found, own.size if own else ())
                    drawn.save(partial, targets[file_name].suffix[1:].lower().replace("jpg", "jpeg"))
            advance(len(numbers))
    source = str(boxes) if boxes else "given" if box else predictor.observer.detector_settings.name
    in_order = [answers[number] for number in range(len(requests))]
    return Predictions(predictor.run.name, source, in_order, [str(target) for target in targets.values()])


def _read_requests(path: Path, images: str | Path | None) -> tuple[Album, list[tuple[str, str]]]:
    table, folders = read_table(path), [Path(images).expanduser()] if images else picture_folders(path)
    rows = zip(picture_names(table, folders), map(table.getter("phrase"), table.rows), strict=True)
    if not (requests := [(file_name, phrase) for file_name, phrase in rows if phrase]):
        raise UserError(f"{path} has no phrases.")
    return find_album([file_name for file_name, _ in requests], folders, FileDigests()), requests


def _targets(save: Path, album: Album, file_names: Sequence[str], is_folder: bool) -> dict[str, Path]:
    """Where each picture is drawn. Never over one of the pictures themselves."""
    if not is_folder and save.suffix.lower() not in SAVED_SUFFIXES:
        raise UserError(f"--save needs a file name that ends in {listing(SAVED_SUFFIXES)}, not {save}.")
    targets = {name: save / f"{name}.png" if is_folder else save for name in file_names}
    originals = {(album.path / name).resolve() for name in file_names}
    if clashes := [str(target) for target in targets.values() if target.resolve() in originals]:
        raise UserError(f"--save would overwrite the picture {clashes[0]}. Give another name.")
    return targets
