"""Rows of a CSV, TSV or JSON Lines file, as people save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..corpus import text_id
from ..errors import UserError, blame, listing
from ..files import read_text

JSON_SUFFIXES = ".jsonl", ".ndjson"
SUFFIXES = ".csv", ".tsv", ".tab", ".txt", *JSON_SUFFIXES
SEPARATORS = ",\t;|"
ROWS_ABOVE_HEADER = 30
MAX_CELL = 2**20  # characters

COLUMNS = {
    "image": ("image", "imagepath", "imagefile", "imagename", "filename",
              "filepath", "file", "path", "picture", "photo", "img"),
    "phrase": ("phrase", "sentence", "expression", "referringexpression", "query", "text", "caption", "description"),
    "name": ("name", "category", "categoryname", "class", "classname", "label", "object"),
    "split": ("split", "subset", "set"),
    "id": ("id", "sentenceid", "sentid"),
}  # fmt: skip


@dataclass(frozen=True)
class TableRow:
    line: int
    cells: dict[str, Any]
    """By simplified column name. Blank cells are left out."""


@dataclass(frozen=True)
class TableFile:
    path: Path
    columns: dict[str, str]
    """Each column's simplified name, and its name as written."""
    rows: list[TableRow]

    def column(self, role: str) -> str | None:
        """The column with one of that role's names. Its first name outranks the others."""
        found = [name for name in COLUMNS[role] if name in self.columns]
        if len(found) > 1 and found[0] != role:
            written = listing([self.columns[name] for name in found])
            raise UserError(f"{self.path} has the columns {written}. Which is the {role}? Rename that one to {role}.")
        return found[0] if found else None

    def getter(self, role: str) -> Callable[[TableRow], str]:
        """What gives a row's cell in that role as text, empty if it has none."""
        column = self.column(role)

        def text(row: TableRow) -> str:
            if isinstance(cell := row.cells.get(column or "", ""), list | dict):
                raise UserError(
                    f"{self.path}, line {row.line:,}: the {role} must be text. Give each a line of its own."
                )
            try:
                return text_id(cell).strip()
            except ValueError as error:
                raise UserError(f"{self.path}, line {row.line:,}: {error}.") from None

        return text


def simplified(name: object) -> str:
    """ "Image Path", "image_path" and "image path (jpg)" are one name."""
    return re.sub(r"\((?!(?:xyxy|xywh|cxcywh)\)).*?\)|[\W_]+", "", str(name).casefold().replace(" ", ""))


def read_table(path: Path) -> TableFile:
    """A table with at least an image column and a phrase column."""
    text = read_text(path)
    is_json = path.suffix.lower() in JSON_SUFFIXES or text.lstrip().startswith("{")
    columns, rows = (_json_lines if is_json else _delimited)(path, text)
    return TableFile(path, columns, rows)


def _has_both(names: Iterable[str]) -> bool:
    found = set(names)
    return not found.isdisjoint(COLUMNS["image"]) and not found.isdisjoint(COLUMNS["phrase"])


def _no_header(path: Path) -> UserError:
    return UserError(f"{path} has no header with the columns image and phrase. Add one; docs/data.md has examples.")


def _json_lines(path: Path, text: str) -> tuple[dict[str, str], list[TableRow]]:
    columns, rows = {}, []
    names: dict[str, str] = {}  # simplifying every key of every line would take most of the time
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.strip():
            with blame(f"{path}, line {number:,}", "Each line must be one JSON object."):
                record = json.loads(line)
                for key in record.keys() - names.keys():
                    names[key] = simplified(key)
                    columns[names[key]] = key
            cells = {names[key]: value for key, value in record.items() if value is not None and str(value).strip()}
            rows += [TableRow(number, cells)] * bool(cells)
    if not _has_both(columns):
        raise _no_header(path)
    return columns, rows


def _delimited(path: Path, text: str) -> tuple[dict[str, str], list[TableRow]]:
    for separator in SEPARATORS:
        records = _records(path, text, separator)
        try:
            headers = (cells for _, cells in islice(records, ROWS_ABOVE_HEADER) if _has_both(map(simplified, cells)))
            header = next(headers, None)
        except UserError:  # with the wrong separator, quotes fall in odd places
            continue
        if header:
            break
    else:
        raise _no_header(path)

    names = [simplified(name) for name in header]
    counts = Counter(filter(None, names))
    if repeated := sorted({header[place] for place, name in enumerate(names) if counts[name] > 1}):
        raise UserError(f"{path} has more than one column called {listing(repeated)}. Give each its own name.")
    rows, last_named = [], max(place for place, name in enumerate(names) if name)
    for line, cells in records:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{path}, line {line:,} has {len(cells)} cells, and the header {last_named + 1}. "
                f"Put quotes around any cell that has {separator!r} in it."
            )
        filled = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell.strip()}
        if filled and cells != header:  # files that were joined repeat it
            rows.append(TableRow(line, filled))
    return {name: written for name, written in zip(names, header, strict=True) if name}, rows


def _records(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line that it starts on. Strict, or a stray quote would swallow the rows after it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line:,}: {error}. Check its quotation marks.") from None
