"""`predict`: point at things in a photograph, or in each photograph of a table."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..model import Answer, Predictions
from ..pipeline.errors import UserError, blame, listing
from ..pipeline.files import FileDigests, atomically, read_text
from ..pipeline.pictures import Album, find_album, image_finder, naming_bad_pictures, picture_sizes
from ..pipeline.progress import progress
from ..pipeline.readers import find_source, read_corpus
from ..pipeline.readers.detection_files import read_detections
from ..pipeline.readers.table import picture_folders, picture_names
from ..pipeline.readers.table_files import SUFFIXES, read_table
from ..report.drawing import draw_answers
from .predictor import Given, Predictor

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
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Predictions:
    """`image` is a picture, or a table with the columns image and phrase. For many calls, keep a `Predictor`.

    Candidates are detected, unless each is given in `box` as "x1,y1,x2,y2,name", or `boxes` is a dataset or a file of
    detections that has the picture. `save` is a file to draw the answers in, or for a table a folder.
    """
    path, phrases = Path(image).expanduser(), [phrases] if isinstance(phrases, str) else list(phrases)
    if not path.is_file():
        raise UserError(f"There is no file {image}. Give a picture, or a table with the columns image and phrase.")
    if phrases_file:
        phrases += filter(None, map(str.strip, read_text(Path(phrases_file).expanduser()).splitlines()))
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
    given = given_boxes(box, boxes, detector, album, [*by_picture])
    targets = _targets(Path(save).expanduser(), album, [*by_picture], is_table) if save else {}

    predictor = Predictor(run, detector=detector, workdir=workdir, device=device, precision=precision)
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
    source = str(boxes) if boxes else "given" if box else predictor.detector_settings.name
    in_order = [answers[number] for number in range(len(requests))]
    return Predictions(predictor.run.name, source, in_order, [str(target) for target in targets.values()])


def _read_requests(path: Path, images: str | Path | None) -> tuple[Album, list[tuple[str, str]]]:
    table, folders = read_table(path), [Path(images).expanduser()] if images else picture_folders(path)
    rows = zip(picture_names(table, folders), map(table.getter("phrase"), table.rows), strict=True)
    if not (requests := [(file_name, phrase) for file_name, phrase in rows if phrase]):
        raise UserError(f"{path} has no phrases.")
    return find_album([file_name for file_name, _ in requests], folders, FileDigests()), requests


def given_boxes(
    box: Sequence[str], boxes: str | Path | None, detector: object, album: Album, file_names: Sequence[str]
) -> Callable[[str], Given | None]:
    """What finds a picture's candidates, or None if they are to be detected."""
    if sum(map(bool, (box, boxes, detector))) > 1:
        raise UserError("Give only one of --box, --boxes and --detector.")
    if not boxes:
        typed = _typed_boxes(box) if box else None
        return lambda _: typed
    path = Path(boxes).expanduser()
    if _holds_detections(path):
        found = read_detections(path, {name: name for name in file_names}, None, None)
        if not found:
            raise UserError(f"{boxes} has no detection with the image_id or file_name of {file_names[0]}.")
        return lambda name: Given(found[name].boxes.tolist(), found[name].names) if name in found else Given([])

    corpus = read_corpus(replace(source := find_source(path), picture_folders=(*source.picture_folders, album.path)))
    find_image = image_finder({str(number): image.file_name for number, image in enumerate(corpus.images)})
    by_base_name = Counter(Path(image.file_name).name for image in corpus.images)
    in_folders = {Path(image.file_name).name: str(n) for n, image in enumerate(corpus.images)}
    numbers = {name: find_image(name) or (by_base_name[name] == 1 and in_folders[name]) for name in file_names}
    if missing := [name for name, number in numbers.items() if not number]:
        raise UserError(f"{boxes} has no image called {listing(missing)}.")
    own = {name: corpus.images[int(number)] for name, number in numbers.items()}
    return lambda name: Given(own[name].boxes.tolist(), own[name].names, (own[name].width, own[name].height))


def _holds_detections(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with blame(f"Cannot read {path} as JSON"):
        contents = json.loads(path.read_bytes())
    return isinstance(contents, list) or "dets" in contents


def _typed_boxes(texts: Sequence[str]) -> Given:
    boxes, names = [], []
    for text in texts:
        parts = text.split(",", 4)
        with blame(
            f"Cannot read --box {text}", "Give x1,y1,x2,y2 in pixels, and then a comma and a name if it has one."
        ):
            x1, y1, x2, y2 = map(float, parts[:4])
        boxes.append((x1, y1, x2, y2))
        names.append("".join(parts[4:]))
    return Given(boxes, names)


def _targets(save: Path, album: Album, file_names: Sequence[str], is_folder: bool) -> dict[str, Path]:
    """Where each picture is drawn. Never over one of the pictures themselves."""
    if not is_folder and save.suffix.lower() not in SAVED_SUFFIXES:
        raise UserError(f"--save needs a file name that ends in {listing(SAVED_SUFFIXES)}, not {save}.")
    targets = {name: save / f"{name}.png" if is_folder else save for name in file_names}
    originals = {(album.path / name).resolve() for name in file_names}
    if clashes := [str(target) for target in targets.values() if target.resolve() in originals]:
        raise UserError(f"--save would overwrite the picture {clashes[0]}. Give another name.")
    return targets
