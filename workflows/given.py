"""Phrases and candidates that the user types, or names a file of."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..model.bundle import known_categories
from ..model.runs import Run
from ..pipeline.corpus import MAX_WORDS, checked_text
from ..pipeline.errors import UserError, blame, listing
from ..pipeline.files import read_json
from ..pipeline.picture_names import image_finder
from ..pipeline.pictures import Album
from ..pipeline.readers import find_source, read_corpus
from ..pipeline.readers.detection_files import read_detections
from ..pipeline.words import split_words


@dataclass(frozen=True)
class Given:
    """Candidates that the user supplies."""

    boxes: Sequence[Sequence[float]]
    """x1, y1, x2, y2 in pixels."""
    names: Sequence[str] | None = None
    size: Sequence[float] = ()
    """The width and height that the boxes are for, if that is not the picture's own."""


def given_boxes(
    run: Run, box: Sequence[str], boxes: str | Path | None, detector: object, album: Album, file_names: Sequence[str]
) -> Callable[[str], Given | None]:
    """What finds a picture's candidates, or None if they are to be detected."""
    if sum(map(bool, (box, boxes, detector))) > 1:
        raise UserError("Give only one of --box, --boxes and --detector.")
    if not boxes:
        typed = _typed_boxes(box) if box else None
        return lambda _: typed
    path = Path(boxes).expanduser()
    if _holds_detections(path):
        found = read_detections(path, {name: name for name in file_names}, known_categories(run), None)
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
    contents = read_json(path)
    return not isinstance(contents, dict) or "dets" in contents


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


def checked_phrases(phrases: str | Sequence[str]) -> list[str]:
    phrases = [phrases] if isinstance(phrases, str) else list(phrases)
    if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
        raise UserError('Give at least one phrase, such as "the dog on the left", and no blank one.')
    with blame("Cannot use a phrase"):
        if (longest := max(len(split_words(checked_text(phrase))) for phrase in phrases)) > MAX_WORDS:
            raise ValueError(f"it has {longest:,} words, and the limit is {MAX_WORDS}")
    return phrases
