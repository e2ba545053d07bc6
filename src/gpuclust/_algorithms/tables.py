"""Laying out a result's table as plain text and as HTML. A table is a header and then rows, each a list of strings."""

import re
import sys
from collections.abc import Collection, Sequence
from html import escape
from itertools import zip_longest

Table = Sequence[Sequence[str]]


def one_line(text: object, most_characters: int) -> str:
    """Return a user's text on one line, with no control characters, and cut short if it is too long."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(text)).split())
    return line if len(line) <= most_characters else line[: most_characters - 1] + "…"


def short_name(name: object, most_characters: int) -> str:
    """Return a user's name on one line. A long one loses its middle, because names often differ only at the end."""
    line = one_line(name, sys.maxsize)
    tail = most_characters // 3
    return line if len(line) <= most_characters else one_line(line, most_characters - tail) + line[-tail:]


def as_text(caption: str, table: Table, flush_left: Collection[int]) -> str:
    """Return a table under its caption, with the columns numbered in `flush_left` aligned left and the others right.

    A cell may have several lines.
    """
    lines = [line for row in table for line in zip_longest(*(cell.split("\n") for cell in row), fillvalue="")]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{'<' if number in flush_left else '>'}{width}" for number, width in enumerate(widths)]
    return "\n".join([caption, *("  ".join(map(format, line, formats)).rstrip() for line in lines)])


def as_html(caption: str, table: Table, flush_left: Collection[int]) -> str:
    """Return what `as_text` does, as HTML in which no text can become markup or mathematics."""

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ("left" if number in flush_left else "right" for number in range(len(cells)))
        return "".join(
            f'<{tag} style="text-align: {side}; vertical-align: top">{_inert(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )

    header, *rows = table
    body = "".join(f"<tr>{row(cells, 'td')}</tr>" for cells in rows)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{_inert(caption)}</p>'
        f"<table><thead><tr>{row(header, 'th')}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _inert(text: str) -> str:
    """Return text as HTML.

    Not every notebook heeds the classes that turn MathJax off. But it finds no formula whose delimiters lie in
    different elements, so each dollar sign and backslash gets an element of its own.
    """
    return re.sub(r"[$\\]", r"<span>\g<0></span>", escape(text)).replace("\n", "<br>")
