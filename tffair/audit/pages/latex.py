"""Writes a table as CSV and as LaTeX. In both, users' text stays text."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tffair import outputs
from tffair.audit.pages.labels import printable
from tffair.audit.pages.wording import plain
from tffair.data.readers.tabular.tables import write_table

_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # After a row's end they would be its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\textquotedbl{}",
        "`": r"\textasciigrave{}",
    }
)
_RATES = ("fmr", "fnmr", "fpir", "fnir", "accuracy", "rank1", "rate", "difference")
_HEADINGS = {"rank1": "Rank-1"} | {
    word: word.upper() for word in ("fmr", "fnmr", "fpir", "fnir", "garbe", "fdr")
}


def escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_ESCAPES))


def _heading(column: str) -> str:
    text = " ".join(_HEADINGS.get(word, word) for word in column.split("_"))
    unit = " (%)" if column in _RATES else ""
    return text[:1].upper() + text[1:] + unit


def _number(column: str, value: float) -> str:
    return f"${plain(100 * value)}$" if column in _RATES else f"${value:.6g}$"


def _cell(column: str, row: Mapping[str, Any]) -> str:
    if pd.isna(value := row[column]):
        return "--"
    if not isinstance(value, float):
        return escaped(f"{value:,}" if type(value) is int else str(value))
    interval = [row.get(f"{column}_low"), row.get(f"{column}_high")]
    ends = [_number(column, end) for end in interval if end is not None and pd.notna(end)]
    return _number(column, value) + (f" ({' to '.join(ends)})" if ends else "")


def to_latex(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs. The columns X_low and X_high become an interval beside X."""
    columns = [name for name in table if re.sub("_(low|high)$", "", name) not in set(table) - {name}]
    sides = "".join("r" if pd.api.types.is_numeric_dtype(table[name]) else "l" for name in columns)
    head = [escaped(_heading(name)) for name in columns]
    rows = [[_cell(name, row) for name in columns] for row in table.to_dict("records")]

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = [r"\toprule", line(head), r"\midrule", *map(line, rows), r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}", ""])


def write_tables(
    folder: Path, tables: Mapping[str, pd.DataFrame], for_print: Mapping[str, Sequence[pd.DataFrame]]
) -> None:
    """NAME.csv for each that has rows, and NAME.tex with its parts `for_print`."""
    for name, table in tables.items():
        files = folder / f"{name}.csv", folder / f"{name}.tex"
        if table.empty:
            for file in files:
                outputs.remove_if_ours(file)
            continue
        write_table(table, files[0])
        outputs.write_text(files[1], "\n".join(map(to_latex, for_print[name])))
