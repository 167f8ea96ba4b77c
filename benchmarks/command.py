"""The command line of every subject: `python -m benchmarks.SUBJECT NAME` calls `run` in the module NAME.

The parameters of `run` are the experiment's flags. Each is annotated with its type and its help.
"""

import argparse
import importlib
import inspect
import sys
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from tffair.console import quiet_libraries

Data = Annotated[Path, "The folder of real faces, which CONTRIBUTING.md describes."]
Out = Annotated[Path, "A folder for the runs. The same command resumes from what it holds."]
Encoders = Annotated[Sequence[str], "The encoders to try."]
Divisions = Annotated[
    int, "Divisions of the people into fitting and test people. The first is the set's own."
]
Trials = Annotated[int, "Simulated data sets for each design."]
PEERS = Path(__file__).with_name("peers")


def main(subject: str, experiments: Mapping[str, str]) -> None:
    """`experiments` has each one's name, and a line that says what it measures."""
    listing = "\n".join(f"  {name}: {summary}" for name, summary in experiments.items())
    chooser = _parser(subject, f"NAME --help describes an experiment. The names are:\n\n{listing}")
    chooser.add_argument("name", metavar="NAME", choices=experiments)
    name = chooser.parse_args(sys.argv[1:2]).name

    quiet_libraries()
    experiment = importlib.import_module(f"benchmarks.{subject}.{name}")
    parser = _parser(f"{subject} {name}", experiment.__doc__)
    for parameter in inspect.signature(experiment.run).parameters.values():
        parser.add_argument(f"--{parameter.name}", **_flag(parameter))
    experiment.run(**vars(parser.parse_args(sys.argv[2:])))


def _parser(command: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        f"python -m benchmarks.{command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _flag(parameter: inspect.Parameter) -> dict[str, Any]:
    """The keywords of `add_argument`."""
    kind, doc = typing.get_args(parameter.annotation)
    if kind is bool:
        return {"action": "store_true", "help": doc}
    if parameter.default is parameter.empty:
        keywords = {"required": True, "help": doc}
    else:
        keywords = {"default": parameter.default, "help": f"{doc} Default: %(default)r."}
    if typing.get_origin(kind) is Sequence:
        return {**keywords, "type": typing.get_args(kind)[0], "nargs": "+"}
    if kind is Path:
        # Some experiments change the working folder. Links are not resolved, as a venv's Python is one.
        return {**keywords, "type": lambda text: Path(text).absolute()}
    return {**keywords, "type": kind}
