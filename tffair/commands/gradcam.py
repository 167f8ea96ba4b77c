"""Draw where encoders look, as Grad-CAM maps averaged over each group."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair import outputs, storage
from tffair.audit.inputs.splits import DataSettings, EvaluationSplitSettings
from tffair.calls import public
from tffair.console import show
from tffair.data.readers.sources import ReadSettings, SourceSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.discovery import PluginSettings, load_plugins
from tffair.settings import clean_flags
from tffair.training.attention import compare_attention
from tffair.training.run_folder import RunFolder

SETTINGS = (SourceSettings, ReadSettings, EvaluationSplitSettings, SyntheticSettings, PluginSettings)


@public
def gradcam(
    *, runs: str | Sequence[str | os.PathLike], out: str | os.PathLike, verbose: bool = False, **flags: Any
) -> Path:
    """Writes the picture `out`, with a row for each of the finished `runs`, and returns its path.

    The people are those whom `evaluate` would score for the first run. Each keyword is the command's flag.
    """
    flags = clean_flags(flags, SETTINGS)
    target = storage.output_file(out, ".png")
    outputs.require_replaceable(target)
    load_plugins(flags.get("plugins"))
    paths = [Path(run).expanduser() for run in (runs.split(",") if isinstance(runs, str) else runs)]
    compare_attention([RunFolder.finished(path) for path in paths], DataSettings.of(flags), target)
    show(f"Picture: {target}")
    return target
