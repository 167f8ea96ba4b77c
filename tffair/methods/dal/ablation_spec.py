"""Leaves a sweep's spec in a run's folder, which repeats the run with and without DAL."""

import json
from pathlib import Path

from tffair import formats, outputs, storage

_FILE = "ablation.toml"
COMMAND = f"tffair sweep --spec=RUN/{_FILE} --out=RUN-ablation, where RUN is this run's folder."


def write_ablation_spec(folder: Path, ablation: str) -> None:
    given = storage.read_json(folder / "config.json", formats.RUN)["flags"]
    shared = {flag: value for flag, value in given.items() if flag not in ("seed", "dal_ablation")}
    lines = [
        "# This run with and without DAL. Start the sweep where the run was started, so that the paths hold.",
        "seeds = [0, 1, 2, 3, 4]",
        "",
        "[flags]",
        # A flag's value is written alike in JSON and in TOML.
        *(f"{flag} = {json.dumps(value, ensure_ascii=False)}" for flag, value in shared.items()),
        "",
        "[settings]",
        'without_dal = { dal_ablation = "identity" }',
        f'with_dal = {{ dal_ablation = "{ablation}" }}',
        "",
    ]
    text = "\n".join(lines).encode(errors="backslashreplace").decode()  # A path may be no valid UTF-8.
    outputs.write_text(folder / _FILE, text)
