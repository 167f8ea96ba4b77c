"""Check the methods, resuming and exporting on this machine's devices, with tiny synthetic runs."""

import collections
import contextlib
import dataclasses
import platform
import textwrap
from typing import TypedDict

from tffair import __version__, stack
from tffair.calls import public
from tffair.console import show
from tffair.settings import Settings, clean_flags, setting
from tffair.training.checking.running import CHECKS, CheckResult, run_checks


@dataclasses.dataclass(frozen=True)
class CheckSettings(Settings):
    devices: int | None = setting(
        None, "GPUs to use, or logical CPUs where there is none. Default: every GPU, or one CPU.", at_least=1
    )
    xla: bool = setting(False, "Compile the forward and backward pass with XLA.")
    precision: str | None = setting(
        None,
        "The runs' arithmetic. Default: that of train.",
        choices=("float32", "mixed_float16", "mixed_bfloat16", "auto"),
    )
    timeout: float = setting(600.0, "Seconds after which a check counts as failed.", above=0, below=1e6)


SETTINGS = (CheckSettings,)


class Checked(TypedDict):
    """`passed` says that no check failed."""

    versions: dict[str, str]
    checks: list[CheckResult]
    passed: bool


@public
def check(
    *,
    devices: int | None = None,
    xla: bool = False,
    precision: str | None = None,
    timeout: float | None = None,
    verbose: bool = False,
) -> Checked:
    """A failed check raises no error. The result names no user, machine or folder."""
    flags = {"devices": devices, "xla": xla, "precision": precision, "timeout": timeout}
    settings = CheckSettings.from_flags(clean_flags(flags, SETTINGS))
    of_runs = {flag: value for flag, value in settings.changed().items() if flag != "timeout"}
    stack.require_tensorflow("tffair check")
    libraries = stack.versions([*stack.LIBRARIES, "onnxruntime", "tf2onnx"])
    versions = {"tffair": __version__, "python": platform.python_version(), **libraries}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    show(textwrap.fill(f"{platform.system()} {platform.machine()}, {listed}", 100, break_on_hyphens=False))

    checks = []
    with contextlib.closing(run_checks(of_runs, settings.timeout)) as coming:
        for each in coming:
            show(_row(each))
            checks.append(each)
    counts = collections.Counter(each["state"] for each in checks)
    show(", ".join(f"{counts[state]} {state}" for state in ("passed", "failed", "skipped")) + ".")
    return Checked(versions=versions, checks=checks, passed=not counts["failed"])


def _row(check: CheckResult) -> str:
    width = max(map(len, CHECKS))
    detail = check["detail"].replace("\n", "\n    ")
    return f"{check['name']:{width}}  {check['state']:7} {check['seconds']:4.0f} s  {detail}"
