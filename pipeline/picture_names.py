"""The several names that one picture goes by."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+201[45]_)?(\d{12})\.jpg", re.IGNORECASE)
_NLVR2_NAME = re.compile(r"\w+-\d+-\d+-img[01]\.png")


def image_key(file_name: str) -> str:
    """What makes two datasets' images the same one: a COCO picture's number, else the file's name."""
    coco = _COCO_NAME.fullmatch(file_name.rpartition("/")[2])
    return f"{coco[1]}.jpg" if coco else file_name.casefold()


def image_aliases(file_name: str) -> list[str]:
    """What other files may call a picture: its key, with or without the ending, or its COCO number."""
    key = image_key(file_name)
    return [key, key.rpartition(".")[0] or key, *([str(int(key[:12]))] if _COCO_NAME.fullmatch(key) else [])]


def image_finder(images: Mapping[str, str]) -> Callable[[str], str | None]:
    """From ids and their file names, what finds the id of the image that another file refers to."""
    known = {alias: image_id for image_id, file_name in images.items() for alias in image_aliases(file_name)}
    known |= {image_key(file_name): image_id for image_id, file_name in images.items()}
    return lambda given: (
        given if given in images else known.get(image_key(given)) or known.get(image_key(f"{given}.jpg"))
    )


def spellings(file_name: str) -> Iterator[str]:
    """COCO 2014 and 2017 hold the same pictures under other names, and in a folder for each split."""
    yield file_name
    if not file_name.isascii():  # a Mac may write an accent apart from its letter
        yield from (unicodedata.normalize(form, file_name) for form in ("NFC", "NFD"))
    if _COCO_NAME.fullmatch(base := file_name.rpartition("/")[2]):
        number = image_key(base)
        yield from (number, f"COCO_train2014_{number}", f"COCO_val2014_{number}")
        yield from (f"{part}/COCO_{part}_{number}" for part in ("train2014", "val2014", "test2014", "test2015"))
        yield from (f"{part}/{number}" for part in ("train2017", "val2017", "test2017"))
    elif _NLVR2_NAME.fullmatch(base):  # its three archives unpack to different depths
        yield from (base, f"images/{file_name}")
