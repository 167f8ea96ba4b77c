"""What the user sees while a command works. It goes to standard error; results go to standard output."""

import logging
import os
import sys

from tqdm import tqdm

from tffair.redaction import redact


def say(message: str) -> None:
    tqdm.write(redact(message), file=sys.stderr)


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
        disable=not (terminal or keep),
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
        dynamic_ncols=terminal,
    )
