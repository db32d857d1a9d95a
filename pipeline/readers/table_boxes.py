"""The box columns of a table. Their names say which convention is meant."""

import re
from typing import Any

import numpy as np

from ..boxes import from_xywh
from ..errors import UserError, listing
from .table_files import TableFile

_CORNERS = "x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom", "x0 y0 x1 y1", "xyxy"
_STARTS = "x y", "left top", "xmin ymin", "x1 y1"
_CENTRES = "cx cy", "xc yc", "xcenter ycenter", "xcentre ycentre", "centerx centery", "centrex centrey"
_SIDES = "w h", "width height"
# Corners come first: beside them, width and height are the picture's or say nothing new.
CONVENTIONS = {
    "corners": _CORNERS,
    "start and size": (*(f"{start} {sides}" for sides in _SIDES for start in _STARTS), "xywh"),
    "centre and size": (*(f"{centre} {sides}" for sides in _SIDES for centre in _CENTRES), "cxcywh"),
}
# Of the first two columns and the last two. Beside box_width, a bare width is the picture's.
_PREFIXES = ("box", "box"), ("bbox", "bbox"), ("", "box"), ("", "bbox"), ("", "")
_NOTE = re.compile(r"%|\(.*(cent|mid|bottom).*\)", re.IGNORECASE)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
EXAMPLES = (
    "x1, y1, x2, y2 (corners); x, y, width, height (top left and size); or cx, cy, width, height (centre and size)"
)


def box_columns(table: TableFile) -> tuple[str, list[str]]:
    """The convention, and its four columns or its one."""
    found = [
        (convention, columns)
        for convention, layouts in CONVENTIONS.items()
        for first, second in _PREFIXES
        for names in map(str.split, layouts)
        if set(columns := [(first, second)[n >= 2] + name for n, name in enumerate(names)]) <= table.columns.keys()
    ]
    if found and (noted := [table.columns[name] for name in found[0][1] if _NOTE.search(table.columns[name])]):
        raise UserError(f"{table.path}: vlg cannot act on the note in {noted[0]}. Use pixels, in columns {EXAMPLES}.")
    if vague := [table.columns[name] for name in ("box", "bbox", "boundingbox") if name in table.columns and not found]:
        raise UserError(
            f"{table.path}: does the column {vague[0]} hold two corners, or a corner and a size? Rename it to "
            "box_xyxy (x1, y1, x2, y2), box_xywh (left, top, width, height) or box_cxcywh (centre and size)."
        )
    if not found:
        raise UserError(f"{table.path} has no box among {listing([*table.columns.values()])}. Add columns {EXAMPLES}.")
    return found[0]


def read_boxes(table: TableFile) -> np.ndarray:
    """[rows, 4] corners in the table's own unit; NaN for a row with no box at all."""
    convention, columns = box_columns(table)
    cells = [_four_cells(row.cells, columns) for row in table.rows]
    with_commas = [cell for row in cells for cell in row if isinstance(cell, str) and "," in cell]
    commas_are_decimal = not all(_THOUSANDS.fullmatch(cell.strip()) for cell in with_commas)
    numbers = np.full((len(cells), 4), np.nan)
    for place, (row, own) in enumerate(zip(table.rows, cells, strict=True)):
        try:
            if own:
                numbers[place] = _numbers(own, commas_are_decimal)
        except ValueError as error:
            shown = ", ".join(str(row.cells.get(column, "blank")) for column in columns)
            raise UserError(f"{table.path}, line {row.line:,}: the box ({shown[:100]}) {error}.") from None

    if columns[:2] == ["x", "y"] and np.nanmax(numbers, initial=0) <= 1:  # as YOLO writes centres
        raise UserError(f"{table.path}: are x and y a box's centre, or its top left? Rename them cx, cy or left, top.")
    if convention == "centre and size":
        numbers[:, :2] -= numbers[:, 2:] / 2
    corners = numbers if convention == "corners" else from_xywh(numbers)
    if (inverted := np.flatnonzero((corners[:, 2:] < corners[:, :2]).any(axis=1))).size:
        raise UserError(
            f"{table.path}: read as {convention} ({', '.join(table.columns[column] for column in columns)}), boxes end "
            f"before they start on lines {listing([str(table.rows[row].line) for row in inverted])}. Mend those, or "
            f"rename the columns: {EXAMPLES}."
        )
    return corners


def _four_cells(cells: dict[str, Any], columns: list[str]) -> list[Any]:
    found = [cells[column] for column in columns if column in cells]
    if len(columns) > 1 or not found:
        return found
    if isinstance(found[0], list):
        return found[0]
    text = str(found[0]).strip(" []()")
    spaced = re.split(r"\s*;\s*|,?\s+", text)  # where commas may be decimal
    return spaced if len(spaced) == 4 else re.split(r"[,\s]+", text)


def _numbers(cells: list[Any], commas_are_decimal: bool) -> list[float]:
    texts = [str(cell).strip().removesuffix("px").replace("\u2212", "-") for cell in cells]
    if not commas_are_decimal and any("," in text for text in texts):
        raise ValueError("has a comma that may mark decimals or thousands. Write 1234 or 1.234")
    try:
        numbers = [float(text.replace(",", ".")) for text in texts]
    except ValueError:
        numbers = []
    if len(numbers) != 4 or not abs(sum(map(abs, numbers))) < np.inf:
        raise ValueError("is not four numbers")
    return numbers
