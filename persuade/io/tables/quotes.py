"""Where the rows of CSV end, given that a quoted cell may hold line ends of its own."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

#: A quoted cell may hold anything, with its own quotes doubled.
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


class Quoting:
    """The grammar of rows whose cells are parted by `delimiter`, an ASCII character."""

    def __init__(self, delimiter: str) -> None:
        between = rf"\x{ord(delimiter):02x}"
        ends = rf"{between}\r\n"
        padding = "" if delimiter == " " else " *"
        # In a cell that does not start with a quote, a quote is a plain character.
        cell = rf'{padding}(?:{_QUOTED}{padding}|[^ "{ends}][^{ends}]*)?'
        self._row = rf"{cell}(?:{between}{cell})*(?:\r\n|\r|\n)"
        self._padded_quote = rf'(?:^|[{ends}]) +"|" +[{ends}]' if padding else None
        self._quoted_cell = re.compile(rf"(?<![^{ends}]){padding}({_QUOTED}){padding}")

    def cut(self, text: str) -> tuple[str, str]:
        """Split `text` after its last whole row, or before a row with a quote out of place."""
        head = text.removesuffix("\r")  # its "\n" may be yet to come
        if '"' in head:
            rest = pc.replace_substring_regex(_bytes(head), f"^(?:{self._row})*", "")
            end = len(head) - pc.binary_length(rest).as_py()
        else:
            end = max(head.rfind("\n"), head.rfind("\r")) + 1
        return text[:end], text[end:]

    def unpadded(self, rows: str) -> str:
        """Remove the spaces round quoted cells, which Arrow would take for part of the cell."""
        if self._padded_quote is None or '"' not in rows:
            return rows
        is_padded = pc.match_substring_regex(_bytes(rows), self._padded_quote).as_py()
        return self._quoted_cell.sub(r"\1", rows) if is_padded else rows

    def count(self, text: str) -> int:
        """Return the number of whole rows at the start of `text`."""
        return int(pc.count_substring_regex(_bytes(self.cut(text + " ")[0]), self._row).as_py())


def _bytes(text: str) -> pa.Scalar:
    """Return a byte for each character, for Arrow's patterns, which are quicker than Python's."""
    return pa.scalar(text.encode("ascii", "replace"))
