"""Renders tables as aligned text and as HTML. Cells may hold users' text, which is always escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

import narwhals


class TableColumn(NamedTuple):
    """A header and its cells. Text is aligned left, and numbers right."""

    header: str
    cells: Sequence[str]
    is_text: bool = False


def format_number(value: Any) -> str:
    """An integer in full, or a float to four significant digits."""
    return f"{value:z.4g}" if isinstance(value, float) else str(value)


def escape_control_characters(text: str) -> str:
    """``text`` on one line, with no character that a terminal would interpret."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_text_table(columns: Iterable[TableColumn]) -> list[str]:
    """The lines of a table, with the header first."""
    aligned_columns = []
    for column in columns:
        cells = [escape_control_characters(cell) for cell in (column.header, *column.cells)]
        width, align = max(map(len, cells)), str.ljust if column.is_text else str.rjust
        aligned_columns.append([align(cell, width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*aligned_columns, strict=True)]


def format_html_text(text: str) -> str:
    """``text`` as HTML. A notebook would typeset the text between two dollar signs of one text node."""
    return escape(escape_control_characters(text)).replace("$", "<span>$</span>")


def format_html_table(columns: Iterable[TableColumn], *, has_header: bool = True) -> str:
    """A ``table`` element."""

    def format_cell(tag: str, text: str, column: TableColumn) -> str:
        alignment = "left" if column.is_text else "right"
        return f'<{tag} style="text-align: {alignment}">{format_html_text(text)}</{tag}>'

    html_columns = [
        [format_cell("th", column.header, column)] * has_header
        + [format_cell("td", cell, column) for cell in column.cells]
        for column in columns
    ]
    rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*html_columns, strict=True))
    return "\n".join(["<table>", *rows, "</table>"])


def make_frame(columns: dict[str, Any], backend: str) -> Any:
    """A data frame of the library that ``backend`` names."""
    return narwhals.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]
