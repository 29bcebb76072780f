"""Reading and writing CSV files."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer

from pseudosal.errors import PseudosalError
from pseudosal.storage.files import replace_atomically

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The encodings that Excel writes in Western locales.


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Atomically write `rows` as UTF-8 CSV, with `columns` as the header."""
    with (
        replace_atomically(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as stream,
    ):
        writer = csv.DictWriter(stream, columns)
        writer.writeheader()
        writer.writerows(rows)


def escape_formula(path: str) -> str:
    """Prefix a relative `path` with `./` if a spreadsheet would evaluate it as a formula."""
    return (
        f"./{path}" if path.lstrip().startswith(("=", "+", "-", "@")) or path[0] in "\t\r" else path
    )


def read_csv(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    """Return the columns and rows of a CSV file, detecting its encoding and delimiter."""
    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise PseudosalError(f"{path} has an unknown encoding: save it as CSV UTF-8")
    text = re.sub(r"\A(sep=.)?\s+", "", str(decoded))
    header = text.partition("\n")[0]
    delimiter = max(",;\t", key=header.count)
    reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
    reader.fieldnames = columns = [name.strip() for name in reader.fieldnames or ()]
    return columns, [row for row in reader if any(row.values())]
