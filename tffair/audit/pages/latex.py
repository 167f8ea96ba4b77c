"""Writes a table as CSV and as LaTeX. In both, users' text stays text."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tffair import outputs
from tffair.audit.pages import findings
from tffair.data.readers.tables import write_table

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
_HEADINGS = {"rank1": "Rank-1", "garbe": "GARBE", "fdr": "FDR"}


def escaped(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return re.sub("-(?=-)", "-{}", printable.translate(_ESCAPES))


def _heading(column: str) -> str:
    words = [word.upper() if word in _RATES[:4] else _HEADINGS.get(word, word) for word in column.split("_")]
    text = " ".join(words)
    unit = " (%)" if column in _RATES else ""
    return text[:1].upper() + text[1:] + unit


def _number(column: str, value: float) -> str:
    return f"${findings.plain(100 * value)}$" if column in _RATES else f"${value:.6g}$"


def _cell(column: str, row: Mapping[str, Any]) -> str:
    if pd.isna(value := row[column]):
        return "--"
    if not isinstance(value, float):
        return escaped(f"{value:,}" if type(value) is int else str(value))
    ends = [
        _number(column, end)
        for side in ("low", "high")
        if pd.notna(end := row.get(f"{column}_{side}", pd.NA))
    ]
    return _number(column, value) + (f" ({' to '.join(ends)})" if ends else "")


def to_latex(table: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs. The columns X_low and X_high become an interval beside X."""
    columns = [name for name in table if re.sub("_(low|high)$", "", name) not in set(table) - {name}]
    sides = "".join("r" if pd.api.types.is_numeric_dtype(table[name]) else "l" for name in columns)
    rows = [[_cell(name, row) for name in columns] for row in table.to_dict("records")]
    head, *body = (
        " & ".join(cells) + r" \\" for cells in ([escaped(_heading(name)) for name in columns], *rows)
    )
    lines = [
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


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
