"""The systems that `evaluate` is given: their names, and where each comes from."""

import dataclasses
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags as absl_flags

from tffair.data.readers.pairs.scores import TwoFiles
from tffair.errors import InputError
from tffair.matching.metrics import METRICS
from tffair.settings import Option, Settings, setting


@dataclasses.dataclass(frozen=True)
class SystemSettings(Settings):
    names: tuple[str, ...] = setting((), "What the report calls each system. Default: its path.")
    metric: tuple[str, ...] = setting(
        (),
        "How embeddings are compared, for all systems or for each in turn. With euclidean they keep their "
        "lengths, and with euclidean_l2 they are scaled to length 1 first. Default: cosine.",
        choices=METRICS,
    )
    model_flags: str | None = setting(
        None,
        "Flags that differ between the systems, with semicolons between the systems: '--input_order=bgr;'.",
    )


class System(NamedTuple):
    """`source` is a path, data in memory or a model in memory. `flags` are all those that hold for it."""

    name: str
    source: Any
    flags: Mapping[str, Any] = {}


def name_systems(given: Any, flag: str) -> list[System]:
    """One source, a list of them, or paths joined by commas."""
    if isinstance(given, str) and not os.path.exists(os.path.expanduser(given)):  # noqa: PTH110, PTH111
        given = [part.strip() for part in given.split(",") if part.strip()]
    sources = [given]
    if type(given) in (list, tuple):
        is_matrix = given and isinstance(given[0], list | tuple | np.ndarray) and np.ndim(given[0]) == 1
        sources = [given] if is_matrix else list(given)
    found = {}
    for number, source in enumerate(sources, start=1):
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            source = Path(source).expanduser()
        else:
            name = f"the {flag}" if len(sources) == 1 else f"{flag} {number}"
        found[name if name not in found else f"{name} ({number})"] = source
    if not found:
        raise InputError(f"--{flag} is empty.")
    return [System(name, source) for name, source in found.items()]


def with_flags(
    systems: Sequence[System], flags: Mapping[str, Any], own: Mapping[str, Option]
) -> list[System]:
    """Gives each system its name and its flags. `own` are the options that `--model_flags` may set."""
    settings = SystemSettings.from_flags(flags)
    count = len(systems)
    texts = [""] * count if settings.model_flags is None else settings.model_flags.split(";")
    metrics = settings.metric * count if len(settings.metric) == 1 else settings.metric or (None,) * count
    names = settings.names or [system.name for system in systems]
    for flag, entries in {"names": names, "metric": metrics, "model_flags": texts}.items():
        if len(entries) != count:
            raise InputError(
                f"--{flag} has {len(entries)} entries, for {count} systems. Give it one for each."
            )
    if len(set(names)) < count:
        raise InputError("--names must differ from each other.")
    return [
        System(name, system.source, {**flags, "metric": metric, **_parse(text, own)})
        for system, name, metric, text in zip(systems, names, metrics, texts, strict=True)
    ]


def _parse(text: str, options: Mapping[str, Option]) -> dict[str, Any]:
    values = absl_flags.FlagValues()
    for option in options.values():
        define: Any = absl_flags.DEFINE_bool if option.kind is bool else absl_flags.DEFINE_string
        define(option.flag, None, "", flag_values=values)
    try:
        if stray := values(["", *shlex.split(text)])[1:]:
            raise ValueError(f"{stray[0]!r} is no flag")
    except (absl_flags.Error, ValueError) as error:
        raise InputError(f"In --model_flags: {error}. It can set --{', --'.join(options)}.") from None
    return {flag: options[flag].clean(values[flag].value) for flag in options if values[flag].present}


def score_files(genuine: Any, impostor: Any) -> list[System]:
    """The one system whose scores are in two files or arrays, if they are given."""
    if genuine is None and impostor is None:
        return []
    if genuine is None or impostor is None:
        raise InputError("--genuine and --impostor go together.")
    sources = [
        Path(each).expanduser() if isinstance(each, str | os.PathLike) else each
        for each in (genuine, impostor)
    ]
    are_files = all(isinstance(each, Path) for each in sources)
    name = " and ".join(map(str, sources)) if are_files else "the scores"
    return [System(name, TwoFiles(*sources))]
