"""Grids of temperatures, as Fluke's and FLIR's software and spreadsheets export them."""

import collections
import itertools
import re

import numpy as np
from jaxtyping import Float

from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.imaging.formats import frame_logs
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence, wrap_frame
from thermojax.imaging.formats.units import UNIT_SUFFIX, parse_declared_unit
from thermojax.storage import Path, get_file_size

_FRAME_LABEL = re.compile(r"^\W*frame \d", re.IGNORECASE | re.MULTILINE)


def open_csv(path: Path, options: ReadOptions) -> StoredSequence:
    """Opens a log with one frame per row, or else one grid."""
    return frame_logs.open_log(path, options) or wrap_frame(StoredFrame(*_read_grid(path, options)))


def _read_grid(path: Path, options: ReadOptions) -> tuple[Float[np.ndarray, "h w"], str]:
    """Returns the values, and the unit that the file declares or an empty string."""
    if get_file_size(path) > tables.MAX_BYTES:
        raise UserError(
            f"{path} is larger than the limit of {tables.MAX_BYTES >> 20} MB for one image."
        )
    text = "\n".join(tables.iterate_lines(path))
    if len(_FRAME_LABEL.findall(text)) > 1:
        raise UserError(
            f"{path} holds several frames. Export each to its own file in one directory."
        )
    suffix = UNIT_SUFFIX.search(text[-200:])
    unitless_text = UNIT_SUFFIX.sub("", text) if suffix else text
    tail = [line for line in unitless_text[-100_000:].splitlines() if re.search(r"\d", line)][-20:]
    delimiter = next(
        (d for d in tables.DELIMITERS if 2 * sum(d in line for line in tail) > len(tail)), " "
    )
    rows = [
        (line, _trim_cells(cells))
        for line, cells in tables.iterate_rows(unitless_text, delimiter, path)
    ]
    numeric_rows = [(line, cells) for line, cells in rows if _is_numeric(cells)]
    if len(numeric_rows) < 2:
        raise UserError(f"{path} holds no grid of numbers: it needs one for each pixel.")

    widths = collections.Counter[int]()
    for _, cells in numeric_rows:
        widths[len(cells)] += len(cells)
    width = widths.most_common(1)[0][0]
    numeric_rows = list(itertools.dropwhile(lambda row: 2 * len(row[1]) <= width, numeric_rows))
    first, header = numeric_rows[0]
    last, _ = numeric_rows[-1]
    body_start = first + 1 if _is_index_sequence(header) else first
    body = [row for row in rows if body_start <= row[0] <= last]
    grid = np.array([_parse_row(path, line, cells, width) for line, cells in body])
    if _is_index_sequence(
        [cells[0] for _, cells in body], min_length=2 if _is_index_sequence(header) else 3
    ):
        grid = grid[:, 1:]
    if delimiter == "," and _has_split_decimals(grid):
        raise UserError(
            f"{path} seems to use commas both between cells and as the decimal sign. "
            "Export it with semicolons or with decimal points."
        )
    header_and_footer = [
        line for n, line in enumerate(text.split("\n"), 1) if not body[0][0] <= n <= last
    ]
    unit_lines = ["°" + suffix[0].strip()] if suffix else header_and_footer
    return grid, parse_declared_unit(unit_lines, path, options)


def _trim_cells(cells: list[str]) -> list[str]:
    """Removes empty cells at either end, and a leading label such as `Frame 1`."""
    is_text = not cells[0][:1].isdigit() and tables.parse_number(cells[0]) is None
    start = 1 if is_text and cells[0].lower() not in ("nan", "inf", "-inf") else 0
    non_empty_indices = [i for i in range(start, len(cells)) if cells[i]]
    return cells[non_empty_indices[0] : non_empty_indices[-1] + 1] if non_empty_indices else []


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(tables.parse_number(cell) is not None for cell in cells[:9]) > len(cells[:9])


def _is_index_sequence(cells: list[str], min_length: int = 2) -> bool:
    """Returns whether the cells are consecutive row or column numbers."""
    return len(cells) >= min_length and any(
        cells == [str(first + i) for i in range(len(cells))] for first in (0, 1)
    )


def _parse_row(path: Path, line: int, cells: list[str], width: int) -> list[float]:
    if len(cells) != width:
        raise UserError(
            f"{path}, line {line}: {len(cells)} values where other rows have {width}. Its first or "
            "last cell is no number, or the file is cut short, holds several frames, or uses "
            "commas as both separator and decimal sign."
        )
    values = [value for value in map(tables.parse_number, cells) if value is not None]
    if len(values) < width:
        column = next(i for i, cell in enumerate(cells) if tables.parse_number(cell) is None)
        raise UserError(
            f"{path}, line {line}: value {column + 1} is {cells[column]!r}, which is not a number."
        )
    return values


def _has_split_decimals(grid: np.ndarray) -> bool:
    """Returns whether columns alternate between whole degrees and their decimals."""
    if grid.shape[1] % 2 or grid.shape[1] < 4 or (grid % 1).any():
        return False
    return bool(np.abs(np.diff(grid)).mean() > 3 * np.abs(np.diff(grid[:, ::2])).mean() + 1)
