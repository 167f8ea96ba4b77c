"""Reads a sweep's spec, and lays out its runs: each setting, in each cell of the grid, with each seed."""

import contextlib
import dataclasses
import difflib
import hashlib
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomli

from tffair.data.readers.tabular.delimited_text import read_text
from tffair.discovery import load_plugins
from tffair.errors import InputError
from tffair.settings import Settings, clean_flags, options_of
from tffair.training.run_folder import RunFolder

SUMMARIES = ("mean", "std", "ser")  # What a paper may print beside its groups' accuracies.
MOST_RUNS = 10_000  # A choice. It stops a grid that multiplies far beyond what was meant.
_KINDS = {
    "seeds": list,
    "baseline": str,
    "figures": list,
    "flags": dict,
    "grid": dict,
    "settings": dict,
    "audits": dict,
    "paper": dict,
}
_KIND_NAMES = {list: "a list in brackets", str: "text in quotes", dict: "a [section]"}


@dataclasses.dataclass(frozen=True)
class SweepRun:
    """`label` names the setting in its cell, and `baseline` the one it is compared with."""

    label: str
    seed: int
    folder: Path
    flags: Mapping[str, Any]
    baseline: str
    needs: tuple[Path, ...] = ()
    audits: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    def report_of(self, audit: str) -> Path:
        return self.folder / "audits" / audit / "report.json"

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.log"

    def is_ready(self) -> bool:
        """Whether the runs that it starts from have finished."""
        return all(RunFolder(folder).has_results() for folder in self.needs)

    def is_done(self) -> bool:
        """Whether it has finished, and has its further audits too."""
        return RunFolder(self.folder).has_results() and all(self.report_of(n).exists() for n in self.audits)


@dataclasses.dataclass(frozen=True)
class Paper:
    """The spec's section [paper]: a published table. Without a `source`, there is none.

    Attributes:
        columns: For each further column's heading, a key of `report.json`.
        results: For each setting, its figures by group, summary or heading. Rates are in percent.
    """

    source: str = ""
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    results: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    def accuracies(self, setting: str) -> dict[str, float]:
        """By group, in percent."""
        figures = self.results.get(setting, {})
        return {name: value for name, value in figures.items() if name not in (*SUMMARIES, *self.columns)}

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(group for setting in self.results for group in self.accuracies(setting)))


@dataclasses.dataclass(frozen=True)
class Spec:
    """`figures` has the keys of the `paper`'s columns too. `overridden` are the command line's flags."""

    runs: list[SweepRun]
    figures: list[str]
    paper: Paper
    overridden: list[str]


def read_spec(
    path: Path,
    out: Path,
    overrides: Mapping[str, Any],
    groups: Iterable[type[Settings]],
    seeds: Sequence[int] = (),
) -> Spec:
    """`overrides` outrank the spec's shared flags, and `seeds` its own. `groups` are `train`'s settings."""
    with _opened(path) as content:
        runs = _runs({**content, "seeds": seeds} if seeds else content, out, overrides, list(groups))
        paper = _read_paper(content.get("paper", {}), dict.fromkeys(run.label for run in runs))
        figures = dict.fromkeys([*content.get("figures", []), *paper.columns.values()])
        return Spec(runs, list(figures), paper, sorted(overrides))


def load_spec_plugins(path: Path) -> None:
    """Their flags must be known before the spec's runs can be laid out."""
    with _opened(path) as content:
        for flags in (content.get("flags", {}), *content.get("settings", {}).values()):
            load_plugins(flags.get("plugins"))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the spec's content, and adds its path to any error."""
    text = read_text(path)
    try:
        yield _checked(tomli.loads(text))
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _checked(content: dict[str, Any]) -> dict[str, Any]:
    if not content:
        raise InputError("It is empty. Give it seeds, a [grid] or [settings].")
    for key, value in content.items():
        if key not in _KINDS:
            close = difflib.get_close_matches(key.lower(), _KINDS, n=1)
            hint = f"Did you mean {close[0]}?" if close else "Flags of train go under [flags]."
            raise InputError(f"A spec has no entry {key!r}. {hint}")
        if not isinstance(value, _KINDS[key]):
            raise InputError(f"{key} must be {_KIND_NAMES[_KINDS[key]]}.")
    for name, values in {"seeds": content.get("seeds", [0]), **content.get("grid", {})}.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"{name} must be a list of one value or more.")
    for name, flags in content.get("settings", {}).items():
        if not isinstance(flags, dict):
            raise InputError(f"Write the setting {name!r} as a section, [settings.{name}], with its flags.")
    for name, flags in content.get("audits", {}).items():
        if not (isinstance(flags, dict) and re.fullmatch("[a-z0-9_-]+", name)):
            raise InputError(
                f"Write the audit {name!r} as a section, [audits.NAME], with a plain lower-case name."
            )
    if not all(isinstance(figure, str) for figure in content.get("figures", [])):
        raise InputError('figures must be keys of report.json, such as "dal.probe.r2".')
    return content


def _runs(
    content: Mapping[str, Any], out: Path, overrides: Mapping[str, Any], groups: list[type[Settings]]
) -> list[SweepRun]:
    grid = content.get("grid", {})
    seeds = content.get("seeds", [0, 1, 2])
    settings = content.get("settings") or {"" if grid else "run": {}}
    shared = {**content.get("flags", {}), **overrides}
    own = {flag for flags in settings.values() for flag in flags}
    if kept := {"seed", "out"} & {*shared, *grid, *own}:
        raise InputError(f"The sweep sets each run's --{kept.pop()}. List the seeds as seeds = [0, 1, 2].")
    if twice := sorted(own & grid.keys() | overrides.keys() & (own | grid.keys())):
        raise InputError(f"--{twice[0]} is in two of: the settings, the grid and the command line. Keep one.")
    if (count := len(settings) * len(seeds) * math.prod(map(len, grid.values()))) > MOST_RUNS:
        raise InputError(f"It asks for {count:,} runs, and the limit is {MOST_RUNS:,}.")
    usual = content.get("baseline", next(iter(settings)))
    baselines = {name: flags.pop("baseline", usual) for name, flags in settings.items()}
    if unknown := [name for name in baselines.values() if name not in list(settings)]:
        raise InputError(f"The baseline {unknown[0]!r} is not among the [settings].")

    cells = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    referring = [flag for flag, option in options_of(groups).items() if option.names == "run"]
    runs: dict[Path, SweepRun] = {}
    for seed, cell, (name, flags) in itertools.product(seeds, cells, settings.items()):
        label = _label(name, cell)
        try:
            flags = clean_flags({**shared, **cell, **flags, "seed": seed}, groups)
        except InputError as error:
            raise InputError(f"In {label}: {error}") from None
        needs = []
        for flag in referring:
            if flags.get(flag, "").startswith("@"):
                needs.append(_folder(out, _label(flags[flag][1:], cell), seed))
                if needs[-1] not in runs:
                    raise InputError(f"In {label}: {flags[flag]} must name a setting that comes before it.")
                flags[flag] = str(needs[-1])
        if (folder := _folder(out, label, seed)) in runs:
            raise InputError(f"{label} with seed {seed} comes twice. Remove the repeated value.")
        against = _label(baselines[name], cell if len(settings) > 1 else cells[0])
        runs[folder] = SweepRun(label, seed, folder, flags, against, tuple(needs), content.get("audits", {}))
    return list(runs.values())


def _label(name: str, cell: Mapping[str, Any]) -> str:
    shown = {flag: ",".join(map(str, v)) if isinstance(v, list) else str(v) for flag, v in cell.items()}
    return " ".join(filter(None, [name, *map("=".join, shown.items())]))


def _folder(out: Path, label: str, seed: int) -> Path:
    """A label that is no plain name gets a digest, so that no two share a folder on any file system."""
    name = re.sub(r"[^a-z0-9_.=+-]+", "_", label.lower()).lstrip(".-")[:80]  # File systems limit names.
    digest = "" if name == label else "-" + hashlib.sha256(label.encode()).hexdigest()[:8]
    return out / f"{name}{digest}-seed{seed}"


def _read_paper(section: Mapping[str, Any], settings: Collection[str]) -> Paper:
    if unknown := sorted(section.keys() - {"source", "columns", "results"}):
        raise InputError(f"[paper] has no entry {unknown[0]!r}. It takes source, columns and results.")
    paper = Paper(**section)
    if section and not (isinstance(paper.source, str) and paper.source.strip()):
        raise InputError('[paper] must name its source, such as source = "Wang and Deng 2020, Table 3".')
    if not isinstance(paper.columns, dict) or not all(isinstance(key, str) for key in paper.columns.values()):
        raise InputError('[paper.columns] maps headings to keys of report.json: LFW = "pairs.accuracy".')
    if not isinstance(paper.results, dict):
        raise InputError("Write the paper's results as a section, [paper.results].")
    for setting, figures in paper.results.items():
        if setting not in settings:
            raise InputError(
                f"[paper.results] names {setting!r}, but the settings are: {'; '.join(settings)}."
            )
        if not isinstance(figures, dict) or not all(map(_is_number, figures.values())):
            raise InputError(f"Write the paper's results for {setting} as {{ NAME = NUMBER, ... }}.")
    for setting in paper.results:
        accuracies = paper.accuracies(setting)
        if lacking := [group for group in paper.groups if group not in accuracies]:
            raise InputError(
                f"The paper's results for {setting} lack the group {lacking[0]!r}, which others have."
            )
        if wrong := [group for group, accuracy in accuracies.items() if not 1 < accuracy <= 100]:
            raise InputError(
                f"In the paper's results for {setting}, {wrong[0]!r} is read as a group, so it needs an "
                f"accuracy in percent. The other names are {', '.join([*SUMMARIES, *paper.columns])}."
            )
    return paper


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)
