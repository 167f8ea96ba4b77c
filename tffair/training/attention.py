"""Sets several runs' Grad-CAM maps side by side, on the people whom the first run's audit scores."""

from collections.abc import Sequence
from pathlib import Path

from tffair.audit.inputs.splits import DataSettings, find_protocol, open_data, own_splits
from tffair.errors import InputError
from tffair.methods.gac.gradcam import backdrop, group_maps, sample
from tffair.methods.gac.plots import draw_attention
from tffair.tf32 import without_tf32
from tffair.training.run_folder import RunFolder


@without_tf32()
def compare_attention(runs: Sequence[RunFolder], settings: DataSettings, picture: Path) -> None:
    if not runs or settings.data is None:
        raise InputError("Grad-CAM needs --runs and --data.")
    trained_on = runs[0].trained_on
    index = open_data(settings.data, settings, trained_on)
    protocol = find_protocol(index, settings, own_splits(index, trained_on), trained_on)
    if protocol.people is None or not (people := sample(protocol.people)):
        raise InputError(f"Grad-CAM needs people with a group and two images, and {settings.data} has none.")
    distinct = len({run.path.name for run in runs}) == len(runs)
    maps = {
        run.path.name if distinct else str(run.path): group_maps(run.load_encoder(), people) for run in runs
    }
    draw_attention(maps, backdrop(people), people.synthetic, picture)
