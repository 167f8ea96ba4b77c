"""Keeps a long experiment's results as lines of JSON, so that it goes on from where it stopped."""

import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any


def results_of(measure: Callable[..., Mapping[str, Any]], file: Path, **axes: Iterable[Any]) -> list[dict]:
    """All that `file` holds, once it has every combination of the `axes`. Those are `measure`'s keywords."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()
    runs = [json.loads(line) for line in file.read_text().splitlines()]
    done = {tuple(run[axis] for axis in axes) for run in runs}
    for values in itertools.product(*axes.values()):
        if values not in done:
            case = dict(zip(axes, values, strict=True))
            runs.append({**case, **measure(**case)})
            with file.open("a") as opened:
                print(json.dumps(runs[-1]), file=opened)
    return runs
