"""A table of image, phrase and box, as a person makes it in a spreadsheet."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from ..corpus import UNSPLIT, Corpus, Example, Image, Request, Source, tidy_boxes
from ..digests import FileDigests
from ..errors import UserError, blame, listing
from ..pictures import find_album, picture_sizes
from .table_boxes import read_boxes
from .table_files import SUFFIXES, TableFile, read_table

FORMAT = "table"
RANK = 3  # any dataset may come with a spreadsheet
SPREADSHEETS = ".xlsx", ".xls", ".ods", ".numbers"
_SPLITS = {"training": "train", "validation": "val", "valid": "val", "dev": "val", "testing": "test"}
_SPLITS |= {name.casefold(): name for name in ("testA", "testB")}


def find(request: Request) -> Source | None:
    data = request.data
    files = sorted(data.iterdir()) if data.is_dir() else [data]
    tables = [file for file in files if file.suffix.lower() in SUFFIXES and file.is_file()]
    if data.is_dir():  # a folder's text files are more likely notes
        tables = [file for file in tables if file.suffix.lower() != ".txt" and not file.name.startswith(".")]
    if not tables:
        if books := [file for file in files if file.suffix.lower() in SPREADSHEETS]:
            raise UserError(f"{books[0]} is a workbook. Save its sheet as CSV UTF-8, and give that.")
        return None
    if len(tables) > 1:
        raise UserError(f"{data} holds several tables. Give one of: {listing([str(file) for file in tables])}.")
    [file] = tables
    return Source(
        FORMAT, file.parent.name, (file,), picture_folders(file), default_boxes="detect", sized_by_pictures=True
    )


def picture_folders(table: Path) -> tuple[Path, ...]:
    return tuple(table.parent / name for name in (".", "images", "pictures", "photos", "images.zip"))


def read(source: Source) -> Corpus:
    """Rows with no phrase are objects that no sentence is about. Rows with one box on one image are one object."""
    table = read_table(source.files[0])
    corners, untidy = read_boxes(table), Counter[str]()
    file_names = picture_names(table, source.picture_folders)
    phrase, name, split, sentence_id = map(table.getter, ("phrase", "name", "split", "id"))
    rows_by_image = defaultdict(list)
    for number, row in enumerate(table.rows):
        if not np.isnan(corners[number, 0]):
            rows_by_image[file_names[number]].append(number)
        elif phrase(row):
            raise UserError(f"{table.path}, line {row.line:,} has a phrase and no box. Give it one, or delete it.")
        else:
            untidy["rows with neither phrase nor box, skipped"] += 1
    if not any(map(phrase, table.rows)):
        raise UserError(f"{table.path} has no phrases.")
    has_splits = any(map(split, table.rows))
    if unsplit := [str(row.line) for row in table.rows if has_splits and phrase(row) and not split(row)]:
        raise UserError(f"{table.path} has no split on lines {listing(unsplit)}. Fill them in, or delete the column.")

    sizes = picture_sizes(find_album([*rows_by_image], source.picture_folders, FileDigests()), [*rows_by_image])
    are_fractions = np.nanmax(corners) < 1.5  # as pixels, none would be a box
    untidy["boxes read as fractions of their picture"] = int(are_fractions) * sum(map(len, rows_by_image.values()))
    images, outside, refs, spellings = [], [], defaultdict(dict), {}  # "Dog" and "dog" are one kind
    for file_name, numbers in rows_by_image.items():
        size, rows = sizes[file_name], [table.rows[number] for number in numbers]
        pixels = corners[numbers] * (np.tile(size, 2) if are_fractions else 1)
        is_outside = (pixels[:, :2] > size).any(axis=1) | (pixels[:, 2:] < 0).any(axis=1)
        outside += [f"{rows[place].line} ({size[0]} x {size[1]})" for place in np.flatnonzero(is_outside)]
        objects: dict[tuple[float, ...], str] = {}
        for row, box in zip(rows, map(tuple, pixels.tolist()), strict=True):
            known = objects[box] = objects.get(box) or spellings.setdefault(name(row).casefold(), name(row))
            untidy["second names for one box, ignored"] += name(row).casefold() not in ("", known.casefold())
        with blame(f"{table.path}, image {file_name}"):
            boxes = tidy_boxes(np.array([*objects]), [*objects.values()], *size, untidy)
        image, places = (
            Image(file_name, file_name, *size, boxes, [*objects.values()]),
            {b: n for n, b in enumerate(objects)},
        )
        for row, box in zip(rows, map(tuple, pixels.tolist()), strict=True):
            if phrase(row):
                own = _split_name(split(row)) if has_splits else UNSPLIT
                ref = refs[own].setdefault((file_name, box), len(refs[own]))
                text = " ".join(phrase(row).split())
                image.examples.append(
                    Example(sentence_id(row) or f"line {row.line}", own, text, boxes[places[box]], ref)
                )
        images.append(image)
    if outside:
        raise UserError(
            f"{table.path} has boxes wholly outside their picture, on lines {listing(outside)}. Boxes must be in the "
            "pixels of the picture as a viewer shows it, or all be fractions of it."
        )
    untidy["images with no phrase, skipped"] = sum(not image.examples for image in images)
    if not table.column("name"):
        del untidy["boxes with no category name"]
    return Corpus([image for image in images if image.examples], +untidy)


def picture_names(table: TableFile, folders: Sequence[Path]) -> list[str]:
    """Each row's picture, relative to the picture folder. A full path is fine if it leads into that folder."""
    image, relative = table.getter("image"), {}
    for row in table.rows:
        if not (written := image(row)):
            raise UserError(
                f"{table.path}, line {row.line:,} names no image. Every row needs one, also in a run of rows."
            )
        if written not in relative:
            path = Path(os.path.normpath(PureWindowsPath(written).as_posix()))
            inside = (path.relative_to(root) for root in map(os.path.abspath, folders) if path.is_relative_to(root))
            relative[written] = next(inside, path).as_posix()
    return [relative[image(row)] for row in table.rows]


def _split_name(written: str) -> str:
    return _SPLITS.get(written.casefold(), written.casefold())
