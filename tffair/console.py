"""What the user sees: results on standard output, and all else on standard error.

Only the command line prints, and a call that asks for it. Otherwise the messages go to the logger "tffair".
"""

import contextlib
import contextvars
import logging
import os
import sys
from collections.abc import Iterator

from tqdm import tqdm

from tffair.redaction import redact

_LOGGER = logging.getLogger("tffair")
_LOGGER.addHandler(logging.NullHandler())
# An entry for each caller that prints now, which says whether it is a command. All threads share them.
_PRINTING: list[bool] = []
_IS_A_STEP = contextvars.ContextVar("is_a_step", default=False)


@contextlib.contextmanager
def printing(as_command: bool = False) -> Iterator[None]:
    _PRINTING.append(as_command)
    try:
        yield
    finally:
        _PRINTING.remove(as_command)


def is_printing() -> bool:
    return bool(_PRINTING)


def is_command_line() -> bool:
    return any(_PRINTING)


@contextlib.contextmanager
def without_results() -> Iterator[None]:
    """For a command that runs another as one of its steps."""
    token = _IS_A_STEP.set(True)
    try:
        yield
    finally:
        _IS_A_STEP.reset(token)


def show(*lines: str) -> None:
    """A command's result."""
    if is_printing() and not _IS_A_STEP.get():
        print("\n".join(lines), flush=True)


def say(message: str, level: int = logging.INFO) -> None:
    if is_printing():
        tqdm.write(redact(message), file=sys.stderr)
    else:
        _LOGGER.log(level, "%s", redact(message))


def counted(number: int, noun: str) -> str:
    """Such as "1 face", or "1,200 faces"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def quiet_libraries() -> None:
    """Hides TensorFlow's Python warnings, unless TF_CPP_MIN_LOG_LEVEL=0 asks for its log."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        for logger in ("tensorflow", "absl"):
            logging.getLogger(logger).setLevel(logging.ERROR)


def progress(label: str, images: int, done: int = 0, keep: bool = False) -> tqdm:
    """A bar that counts images. Away from a terminal only a bar to `keep` is drawn, twice a minute."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=images,
        initial=done,
        unit=" images",
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}, {rate_noinv_fmt}{postfix}",
        leave=keep,
        delay=0 if keep else 1,
        disable=not (is_printing() and (terminal or keep)),
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
        dynamic_ncols=terminal,
    )
