"""Delimited text as spreadsheets and cameras save it."""

import codecs
import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import charset_normalizer

from thermojax.errors import UserError
from thermojax.storage import Path, read_bytes

MAX_BYTES = 64 << 20
DELIMITERS = (";", "\t", ",", "|")
_MAX_HEADER_ROW = 50
_CHUNK_BYTES = 1 << 16
_MAX_LINE_LENGTH = 4 << 20
# Any bytes are text in several legacy encodings. These characters, of units and of the words for
# temperature, identify the Chinese ones.
_CHINESE_MARKER = re.compile("[氏℃℉°温溫]|[开開][尔爾]文")

Row = tuple[int, list[str]]


class Header(NamedTuple):
    """A table's delimiter, and the 1-based line number and column names of its header row."""

    delimiter: str
    line: int
    columns: list[str]


def read_text(path: Path) -> str:
    encodings = ["utf_8", "utf_16", "cp1252"]
    match = charset_normalizer.from_bytes(
        read_bytes(path, MAX_BYTES), cp_isolation=encodings, threshold=1
    ).best()
    if match is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return str(match).lstrip("\ufeff")


def _decode_line(raw_line: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        return raw_line.decode()
    for encoding in ("utf_8", "gb18030", "big5"):
        if _CHINESE_MARKER.search(line := raw_line.decode(encoding, "replace")):
            return line
    return raw_line.decode("cp1252", "replace")


def _detect_line_encoding(head: bytes) -> str:
    """Returns a form of UTF-16, or Latin-1, which keeps the bytes of any other encoding."""
    if head.startswith(codecs.BOM_UTF16_LE) or 4 * head[1::2].count(0) > len(head):
        return "utf_16_le"
    if head.startswith(codecs.BOM_UTF16_BE) or 4 * head[::2].count(0) > len(head):
        return "utf_16_be"
    return "latin_1"


def iterate_lines(path: Path, start: int = 0) -> Iterator[str]:
    """Yields the lines of a camera's export from the even byte offset `start`, in constant memory.

    The file is in UTF-16, or each line is in UTF-8, GBK, Big5 or Windows-1252: exports mix them.
    """
    encoding = _detect_line_encoding(read_bytes(path, 1024, start=0))
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    pending = ""
    for offset in itertools.count(start, _CHUNK_BYTES):
        chunk = read_bytes(path, _CHUNK_BYTES, start=offset)
        first, *lines = decoder.decode(chunk, final=not chunk).split("\n")
        lines.insert(0, pending + first)
        pending = lines.pop() if chunk else ""
        if len(pending) > _MAX_LINE_LENGTH:
            raise UserError(f"{path} has a line of over {_MAX_LINE_LENGTH:,} characters.")
        for line in lines:
            is_encoded = encoding == "latin_1" and not line.isascii()
            yield (_decode_line(line.encode(encoding)) if is_encoded else line).lstrip("\ufeff")
        if not chunk:
            return


def iterate_rows(text: str, delimiter: str, origin: object) -> Iterator[Row]:
    """Yields the line number and stripped cells of each non-empty row."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if len(cells) == 1 and delimiter in cells[0]:  # The whole row is in one pair of quotes.
                cells = next(csv.reader(cells[0].splitlines(), delimiter=delimiter))
            cells = [cell.strip() for cell in cells]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{origin}, line {reader.line_num}: {error}.") from error


def iterate_header_candidates(text: str, path: object) -> Iterator[Header]:
    """Yields the first 50 non-empty rows, split by each of `DELIMITERS` in turn."""
    for delimiter in DELIMITERS:
        for line, cells in itertools.islice(iterate_rows(text, delimiter, path), _MAX_HEADER_ROW):
            yield Header(delimiter, line, cells)


def find_header(
    text: str,
    path: object,
    normalize_name: Callable[[str], str],
    score_header: Callable[[list[str]], float],
) -> Header | None:
    r"""Returns the highest-scoring header candidate, or None if no score is positive.

    Ties go to the earliest line, then to the order of `DELIMITERS`.

    Args:
        text: The table, which may have a preamble above its header.
        path: Identifies the table in error messages.
        normalize_name: Maps a cell to a column name.
        score_header: Scores a row's normalized names. 0 rejects the row, and `math.inf` accepts
            it without parsing further candidates.

    >>> find_header("Study 1\nSkin,Oral\n", "a.csv", str.lower, lambda names: "skin" in names)
    Header(delimiter=',', line=2, columns=['skin', 'oral'])
    """
    scored_headers = []
    for delimiter, line, cells in iterate_header_candidates(text, path):
        header = Header(delimiter, line, [normalize_name(cell) for cell in cells])
        score = score_header(header.columns)
        if score == math.inf:
            return header
        if score > 0:
            scored_headers.append((score, header))
    if not scored_headers:
        return None
    return max(scored_headers, key=lambda pair: (pair[0], -pair[1].line))[1]


def iterate_body_rows(
    text: str,
    delimiter: str,
    path: object,
    start: int,
    header: list[str],
    normalize_name: Callable[[str], str],
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yields the line number, and the cells by column, of each row below line `start`.

    It skips repetitions of `header`, whose names come from `normalize_name`.
    """
    unterminated_line = None if text[-1] in "\r\n" else len(text.splitlines())
    for line, cells in iterate_rows(text, delimiter, path):
        if line <= start or [normalize_name(cell) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                f"Put quotes around any cell that holds {delimiter!r}."
            )
        if line == unterminated_line and any(header[len(cells) :]):
            raise UserError(f"{path} is cut short in its last row, line {line}.")
        yield line, dict(itertools.zip_longest(header, map(unescape_cell, cells), fillvalue=""))


def parse_number(cell: str) -> float | None:
    """Parses a finite number with a decimal point or comma; returns None for anything else."""
    try:
        value = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def format_csv(table: Iterable[Iterable[object]]) -> str:
    """Returns CSV with spreadsheet formulas escaped. `unescape_cell` reverses the escaping."""
    buffer = io.StringIO()
    for row in table:
        csv.writer(buffer).writerow(
            f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row
        )
    return buffer.getvalue()


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(cell: str) -> bool:
    return cell.startswith(("=", "+", "-", "@", "\t", "\r"))
