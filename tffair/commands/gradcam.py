"""Draw where encoders look, as Grad-CAM maps averaged over each group."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair.audit.figures import draw_attention
from tffair.commands.scope import ScopeSettings, find_protocol, open_data, own_splits
from tffair.data.protocol import SourceSettings
from tffair.data.sources import ReadSettings
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.models.gradcam import backdrop, group_maps, sample
from tffair.settings import clean_flags
from tffair.training.run_folder import RunFolder

SETTINGS = (SourceSettings, ReadSettings, ScopeSettings, SyntheticSettings)


def gradcam(*, runs: str | Sequence[str | os.PathLike], out: str | os.PathLike, **flags: Any) -> Path:
    """Writes the picture `out`, with a row for each of the finished `runs`, and returns its path.

    The people are those whom `evaluate` would score for the first run. Each keyword is the command's flag.
    """
    flags, target = clean_flags(flags, SETTINGS), Path(out).expanduser()
    if target.suffix != ".png" or target.is_dir():
        raise InputError(f"--out must name a file that ends in .png, not {target}.")
    paths = [Path(run).expanduser() for run in (runs.split(",") if isinstance(runs, str) else runs)]
    folders, source = [RunFolder.finished(path) for path in paths], SourceSettings.from_flags(flags)
    if not folders or source.data is None:
        raise InputError("Grad-CAM needs --runs and --data.")
    trained_on = folders[0].trained_on
    index = open_data(source.data, flags, trained_on)
    protocol = find_protocol(index, flags, own_splits(index, trained_on), trained_on)
    if protocol.people is None or not (people := sample(protocol.people)):
        raise InputError(f"Nobody to score in {source.data} has both a group and two images.")
    distinct = len({path.name for path in paths}) == len(paths)
    maps = {
        run.path.name if distinct else str(run.path): group_maps(run.load_encoder(), people)
        for run in folders
    }
    draw_attention(maps, backdrop(people), people.synthetic, target)
    print(f"Picture: {target}")
    return target
