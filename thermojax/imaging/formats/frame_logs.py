"""CSV logs of small sensors, with one frame in each row after an optional timestamp."""

import contextlib
import dataclasses
import datetime
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from thermojax.errors import UserError
from thermojax.imaging import tables
from thermojax.imaging.formats.read_options import ReadOptions
from thermojax.imaging.formats.stored import StoredFrame, StoredSequence
from thermojax.imaging.formats.units import UNIT_SUFFIX, parse_declared_unit
from thermojax.storage import Path, get_file_size

# D6T-44L, Grid-EYE, MLX90641, MLX90640, D6T-32L, Lepton 2, MI48, Lepton 3 and InfiRay's Tiny1.
_FRAME_SHAPES = {
    height * width: (height, width)
    for height, width in (
        *((4, 4), (8, 8), (12, 16), (24, 32), (32, 32)),
        *((60, 80), (62, 80), (120, 160), (192, 256)),
    )
}
_MAX_EXTRA_COLUMNS = 4
_MAX_PREAMBLE_LINES = 200
_MAX_SAMPLE_ROWS = 64
_FOOTER_BYTES = 2048
_IMAGE_ASPECT_RATIOS = (1, 5 / 4, 4 / 3, 3 / 2, 16 / 9)
# Fewer pixels give too few statistics to identify a log without timestamps.
_MIN_IDENTIFIABLE_PIXELS = 192
_SECONDS_PER_DAY = 86_400

_TIME_OF_DAY = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([AP]M)?", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}")
_DATE_FORMATS = (
    *(f"%d{s}%m{s}{year}" for s in "/.-" for year in ("%Y", "%y")),
    *("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d, %Y"),
)
_TIME_NAME = re.compile(r"time|millis|elapsed|^(t|ms|sec|seconds)$", re.IGNORECASE)
_NAMED_TIME_UNITS = {r"milli|(\b|_)ms\b": 1e-3, r"(\b|_)(s|secs?|seconds)\b": 1.0}


def _split_cells(line: str, delimiter: str, path: Path) -> list[str]:
    """Also expands a cell that holds a Python list, and removes units and empty outer cells."""
    if "[" in line and re.search(r"\[\s*-?\d[^\]]{30}", line):
        line = re.sub(r'["\[\]]', "", line).replace(", ", delimiter)
    if not line.isascii() or "K" in line:
        line = UNIT_SUFFIX.sub("", line)
    if '"' in line:
        cells = next(tables.iterate_rows(line, delimiter, path), (0, list[str]()))[1]
    else:
        cells = line.split() if delimiter == " " else line.split(delimiter)
    while cells and not cells[-1].strip():
        cells.pop()
    return list(itertools.dropwhile(lambda cell: not cell.strip(), cells))


def _is_data_row(cells: list[str]) -> bool:
    """Returns whether the cells are mostly numbers, and not the numbers of columns."""
    if len(cells) < min(_FRAME_SHAPES):
        return False
    numbers = [tables.parse_number(cell) for cell in cells[-12:]]
    tail = [cell.strip() for cell in cells[-_MAX_EXTRA_COLUMNS - 8 : -_MAX_EXTRA_COLUMNS]]
    is_numbering = (
        all(cell.isdecimal() and len(cell) < 7 for cell in tail)
        and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(tail))
        and abs(len(cells) - int(tail[-1])) <= 2 * _MAX_EXTRA_COLUMNS + 1
    )
    return 2 * numbers.count(None) < len(numbers) and not is_numbering


def _is_timestamp(cell: str) -> bool:
    if (number := tables.parse_number(cell)) is not None:
        return number > 1e8  # A Unix time, which no temperature or count reaches.
    return bool(_TIME_OF_DAY.search(cell[:64]) or _DATE.search(cell[:64]))


def _parse_unix_time(text: str) -> float | None:
    """Accepts seconds, milliseconds, microseconds or nanoseconds."""
    seconds = tables.parse_number(text)
    while seconds is not None and seconds > 1e11:
        seconds /= 1000
    return seconds


def _parse_iso_time(text: str) -> float | None:
    """A time without a zone is taken as UTC."""
    try:
        time = datetime.datetime.fromisoformat(re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", text))
        return time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _list_local_times(text: str) -> dict[str, float]:
    """Returns seconds by each date format that fits. The key is empty for a time of day alone."""
    if (match := _TIME_OF_DAY.search(text)) is None:
        return {}
    hour = int(match[1]) % 12 + 12 * (match[4].upper() == "PM") if match[4] else int(match[1])
    seconds = 3600 * hour + 60 * int(match[2]) + float((match[3] or "0").replace(",", "."))
    times = {}
    if date := text.replace(match[0], "").strip(" ,T"):
        for date_format in (*_DATE_FORMATS, "%Y-%m-%d", "%Y/%m/%d"):
            with contextlib.suppress(ValueError):
                day = datetime.datetime.strptime(date, date_format).toordinal()
                times[date_format] = day * _SECONDS_PER_DAY + seconds
    return times or {"": seconds}


def _create_time_parser(first_text: str) -> Callable[[str], float | None]:
    """Unix and ISO times give seconds since 1970, and other forms seconds since the first row."""
    for parse in (_parse_unix_time, _parse_iso_time):
        if parse(first_text) is not None:
            return parse
    first_times = _list_local_times(first_text)

    def parse_elapsed_time(text: str) -> float | None:
        times = _list_local_times(text)
        if "" in times and "" in first_times:
            return (times[""] - first_times[""]) % _SECONDS_PER_DAY
        # If day and month can be swapped, the wrong order makes the log months long.
        return min(
            (times[f] - first_times[f] for f in times if f in first_times), key=abs, default=None
        )

    return parse_elapsed_time


@dataclasses.dataclass(frozen=True)
class _Table:
    """The rows of a file, and its text above them.

    Attributes:
        names: The names of the columns; empty if there is no header.
    """

    path: Path
    delimiter: str
    preamble: list[str]
    first_line: str
    names: list[str]

    def iterate_lines(self) -> Iterator[tuple[int, str]]:
        """Yields the line number and text of each row, without comments and repeated headers."""
        preamble = set(self.preamble)
        for number, line in enumerate(tables.iterate_lines(self.path), 1):
            if line not in preamble and (
                re.match(r"\W*\d", line) or _is_data_row(self.split_cells(line))
            ):
                yield number, line

    def split_cells(self, line: str) -> list[str]:
        return _split_cells(line, self.delimiter, self.path)

    def parse_unit(self, options: ReadOptions) -> str:
        if suffix := UNIT_SUFFIX.search(self.first_line[-200:]):
            return parse_declared_unit(["°" + suffix[0].strip()], self.path, options)
        offset = max(0, get_file_size(self.path) - _FOOTER_BYTES) // 2 * 2
        footer = list(tables.iterate_lines(self.path, offset))[1:]
        return parse_declared_unit(self.preamble + footer, self.path, options)


def _find_table(path: Path) -> _Table | None:
    """Returns None unless the file has a row that is long enough to be a frame."""
    preamble: list[str] = []
    with contextlib.suppress(UserError):  # The reader of grids reports these errors.
        for line in itertools.islice(tables.iterate_lines(path), _MAX_PREAMBLE_LINES):
            min_count = min(_FRAME_SHAPES) - 1
            delimiter = next((d for d in tables.DELIMITERS if line.count(d) >= min_count), " ")
            cells = _split_cells(line, delimiter, path)
            if _is_data_row(cells):
                header = next((text for text in reversed(preamble) if re.search(r"\w", text)), "")
                names = [name.strip() for name in _split_cells(header, delimiter, path)]
                names = [""] * (len(cells) == len(names) + 1) + names  # An unnamed index.
                return _Table(
                    path, delimiter, preamble, line, names if len(names) == len(cells) else []
                )
            preamble.append(line)
    return None


def _find_pixel_columns(table: _Table, rows: list[list[str]]) -> range | None:
    """Returns the columns that remain without times, counters, labels and named measurements."""
    stems = [re.sub(r"\d+", "0", name) for name in table.names]
    offset = 0
    for stem, group in itertools.groupby(stems):
        count = len(list(group))
        if "0" in stem and count in _FRAME_SHAPES:
            return range(offset, offset + count)
        offset += count

    def is_pixel(column: int) -> bool:
        numbers = [tables.parse_number(row[column]) for row in rows]
        if numbers[0] is None:
            return rows[0][column].strip().lower() in ("nan", "inf", "-inf")
        is_named_time = table.names and _TIME_NAME.search(table.names[column])
        return not (is_named_time or _is_timestamp(rows[0][column]))

    def is_counter(column: int) -> bool:
        numbers = [tables.parse_number(row[column]) or 0 for row in rows]
        return len(rows) > 2 and all(a < b for a, b in itertools.pairwise(numbers))

    start, stop = 0, len(rows[0])
    while stop > len(rows[0]) - _MAX_EXTRA_COLUMNS and not is_pixel(stop - 1):
        stop -= 1
    while start < _MAX_EXTRA_COLUMNS and not is_pixel(start):
        start += 1
    # A counter is the first cell of a row. After a timestamp, a rising value may be a pixel.
    if start == 0 and stop not in _FRAME_SHAPES and is_counter(0):
        start = 1
        while start < _MAX_EXTRA_COLUMNS and not is_pixel(start):
            start += 1
    return range(start, stop) if stop - start in _FRAME_SHAPES else None


def _parse_values(cells: list[str]) -> np.ndarray:
    """Returns NaN for a cell that is not a number."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        return np.array([tables.parse_number(cell) for cell in cells], np.float64)


def _classify_rows(rows: np.ndarray) -> Literal["log", "possible_log", "image", "unknown"]:
    """Weighs the evidence that rows are flattened frames.

    In a flattened frame of width w, values w apart are neighbours, there is a seam after every w
    values, and a static scene repeats in every row. In an image, differences grow with distance.
    """
    _, width = _FRAME_SHAPES[rows.shape[1]]
    rows = np.nan_to_num(rows).clip(-1e9, 1e9)
    near, half, full = (np.abs(rows[:, n:] - rows[:, :-n]).mean() for n in (1, width // 2, width))
    if full < 0.7 * half:
        return "log"
    steps = np.abs(np.diff(rows)).mean(axis=0)
    if np.quantile(steps[width - 1 :: width], 0.25) > 3 * np.median(steps) > 0:
        return "possible_log"
    if len(rows) >= 8:
        adjacent, distant = (np.abs(rows[n:] - rows[:-n]).mean() for n in (1, len(rows) // 2))
        if distant < 1.2 * adjacent < 0.8 * near:
            return "possible_log"
    return "image" if near < 0.7 * half < 0.7 * full else "unknown"


def _is_untimed_log(table: _Table, sample: np.ndarray, options: ReadOptions) -> bool:
    """Tells a log without timestamps from one image of the same width.

    Raises:
        UserError: If it may be either, and `options` has no `fps`.
    """
    pixel_count = sample.shape[1]
    row_count = sum(1 for _ in itertools.islice(table.iterate_lines(), 4 * pixel_count + 1))
    aspect_ratio = max(row_count / pixel_count, pixel_count / row_count)
    has_image_shape = any(abs(aspect_ratio - ratio) < 1e-3 for ratio in _IMAGE_ASPECT_RATIOS)
    evidence = _classify_rows(sample)
    if (has_image_shape and evidence == "unknown") or (evidence == "image" and aspect_ratio <= 4):
        return False
    is_identified = evidence == "log" and pixel_count >= _MIN_IDENTIFIABLE_PIXELS
    if options.fps or (is_identified and not has_image_shape):
        return True
    height, width = _FRAME_SHAPES[pixel_count]
    raise UserError(
        f"{table.path} has rows of {pixel_count} values and no timestamps, so it may be one image "
        f"or a log of {width}x{height} frames. For a log, give --fps. Save one image as a TIFF."
    )


def _validate_not_log(table: _Table, rows: list[list[str]], is_timed: bool) -> None:
    """Refuses a log whose pixels cannot be told from its other columns."""
    width = len(rows[0])
    if not is_timed:
        if not any(0 < width - count <= _MAX_EXTRA_COLUMNS for count in _FRAME_SHAPES):
            return
        row_count = sum(1 for _ in itertools.islice(table.iterate_lines(), 4 * width + 1))
        if width / 8 <= row_count <= 4 * width:
            return
    pixel_counts = " or ".join(map(str, _FRAME_SHAPES))
    raise UserError(
        f"{table.path} seems to be a log with a frame in each row of {width} cells, but its pixels "
        f"cannot be identified. A row needs an optional time and {pixel_counts} values. Remove "
        "other columns, or add a header that numbers the pixels (p0, p1, ...)."
    )


def _create_row_time_parser(
    table: _Table, cells: list[str], columns: list[int]
) -> Callable[[list[str]], float | None] | None:
    """Returns None if the rows have no times, or only numbers in an unstated unit."""
    if timestamp_columns := [column for column in columns if _is_timestamp(cells[column])]:
        # A date and a time of day may be in two columns.
        is_split = not any(tables.parse_number(cells[column]) for column in timestamp_columns)
        selected_columns = timestamp_columns[: 2 if is_split else 1]

        def join_cells(row: list[str]) -> str:
            return " ".join(row[column].strip() for column in selected_columns)

        parse = _create_time_parser(join_cells(cells))
        return None if parse(join_cells(cells)) is None else lambda row: parse(join_cells(row))
    named_units = (
        (column, seconds)
        for column in (columns if table.names else ())
        for pattern, seconds in _NAMED_TIME_UNITS.items()
        if re.search(pattern, table.names[column], re.IGNORECASE)
    )
    column, seconds = next(named_units, (0, 0.0))
    if not seconds:
        return None
    return lambda row: None if (n := tables.parse_number(row[column])) is None else n * seconds


def open_log(path: Path, options: ReadOptions) -> StoredSequence | None:
    """Returns None if the file is not a log."""
    if (table := _find_table(path)) is None:
        return None
    first_row = table.split_cells(table.first_line)
    outer_cells = first_row[:_MAX_EXTRA_COLUMNS] + first_row[-1:]
    is_timed = any(map(_is_timestamp, outer_cells)) or any(map(_TIME_NAME.search, table.names[:2]))
    if not is_timed and all(abs(len(first_row) - n) > _MAX_EXTRA_COLUMNS for n in _FRAME_SHAPES):
        return None
    lines = itertools.islice(table.iterate_lines(), 3 if is_timed else _MAX_SAMPLE_ROWS)
    rows = [row for _, line in lines if len(row := table.split_cells(line)) == len(first_row)]
    if (pixels := _find_pixel_columns(table, rows)) is None:
        _validate_not_log(table, rows, is_timed)
        return None
    if not is_timed:
        sample = np.array([_parse_values(row[pixels.start : pixels.stop]) for row in rows])
        if not _is_untimed_log(table, sample, options):
            return None
    other_columns = [*range(pixels.start), *range(pixels.stop, len(first_row))]
    parse_time = _create_row_time_parser(table, first_row, other_columns)
    unit = table.parse_unit(options)

    def iterate_frames(start: int) -> Iterator[StoredFrame]:
        for number, line in itertools.islice(table.iterate_lines(), start, None):
            cells = table.split_cells(line)
            if len(cells) != len(first_row):
                raise UserError(
                    f"{path}, line {number}: {len(cells)} cells where the first row has "
                    f"{len(first_row)}. The row is damaged or cut short; remove it."
                )
            values = _parse_values(cells[pixels.start : pixels.stop])
            if not np.isfinite(values).all():
                column = pixels[np.isfinite(values).argmin()]
                raise UserError(
                    f"{path}, line {number}: cell {column + 1} is {cells[column]!r}, which is not "
                    "a number."
                )
            time = parse_time(cells) if parse_time else None
            if parse_time and time is None:
                raise UserError(
                    f"{path}, line {number}: the time is not in the first row's format."
                )
            yield StoredFrame(values.reshape(_FRAME_SHAPES[len(pixels)]), unit, time)

    return StoredSequence(iterate_frames, lambda: sum(1 for _ in table.iterate_lines()))
