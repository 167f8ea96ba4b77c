"""Score an exported encoder."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tffair import storage
from tffair.audit.report import AuditSettings, audit
from tffair.audit.summary import summarise
from tffair.commands.models import FusionSettings, open_model
from tffair.console import say
from tffair.data.crossing import regroup
from tffair.data.index import SPLITS, Index
from tffair.data.protocol import Protocol, SourceSettings, SplitSettings, listed_people, load_pairs
from tffair.data.sources import load_index
from tffair.data.splits import divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.serving.loading import ServedEncoder
from tffair.settings import Settings, clean_flags, setting
from tffair.training.run_folder import RunFolder


@dataclasses.dataclass(frozen=True)
class ScopeSettings(Settings):
    split: str | None = setting(
        None,
        "The people to score. Default: test, or all if the data has no splits and did not train the model.",
        choices=(*SPLITS, "all"),
    )


SETTINGS = (SourceSettings, ScopeSettings, AuditSettings, FusionSettings, SyntheticSettings)


def evaluate(
    *, model: str | os.PathLike, out: str | os.PathLike | None = None, **flags: Any
) -> dict[str, Any]:
    """Scores `model` on `data`, on `pairs` or on both. Returns the report, also written to the folder `out`.

    Each keyword is the command's flag of that name.
    """
    flags = clean_flags(flags, SETTINGS)
    source = SourceSettings.from_flags(flags)
    if source.data is None and source.pairs is None:
        raise InputError("There is nothing to score. Give --data, --pairs or both.")
    folder = None if out is None else storage.output_folder(out)
    if folder is not None and RunFolder(folder).exists():
        raise InputError(f"--out={folder} is a run folder, whose own report would be lost. Choose another.")
    served = open_model(model, flags.get("mirror"))
    protocol, notes = find_protocol(source, flags, served.description["trained_on"])
    if not notes and (run := RunFolder(Path(model).expanduser())).exists():
        notes = run.overlap(protocol)
    report = measure(served, protocol, AuditSettings.from_flags(flags), notes)
    print("\n".join(summarise(report)))
    if folder is not None:
        storage.write_json(folder / "report.json", report)
        print(f"Report: {folder / 'report.json'}")
    return report


def find_protocol(
    source: SourceSettings, flags: Mapping[str, Any], trained_on: Mapping[str, Any]
) -> tuple[Protocol, list[str]]:
    """On the data that trained the model, this repeats the run's own division of people."""
    if source.data is None:
        if source.group_by:
            raise InputError("--group_by needs --data.")
        return Protocol.of(None, load_pairs(source, None, "all"), "all"), []
    index = load_index(source.data, SyntheticSettings.from_flags({**trained_on["settings"], **flags}))
    say(f"Data: {index.source} ({index.layout}).")
    familiar = index.fingerprint() == trained_on["fingerprint"]
    trained_by = trained_on.get("group_by", ())
    split = flags.get("split") or ("test" if familiar or index.is_split else "all")
    if familiar or split != "all":
        shares = SplitSettings.from_flags(trained_on["settings"])
        listed = trained_on["listed_people"] if familiar else ()
        grouped = regroup(index, trained_by if familiar else source.group_by)
        divided = divide_people(grouped, shares.val_share, shares.test_share, listed)
        index = dataclasses.replace(index, table=index.table.assign(split=divided.column("split")))
    index = regroup(index, source.group_by or (trained_by if familiar else ()))
    pairs = load_pairs(source, index, split)
    notes = list(index.notes)
    if familiar and (split in ("train", "all") or listed_people(pairs, index.split("train"))):
        notes.append("The model was trained on some of the scored people, so the figures are too good.")
    return Protocol.of(index, pairs, split), notes


def measure(
    served: ServedEncoder, protocol: Protocol, settings: AuditSettings, notes: Sequence[str]
) -> dict[str, Any]:
    """Returns the report. If the model can be told the images' groups, it is scored both ways."""
    groups = {
        file: group if group in served.groups else ""
        for part in protocol.images()
        for file, group in zip(part.files(), part.column("group"), strict=True)
    }
    rows = {file: row for row, file in enumerate(groups)}

    def score(embeddings: np.ndarray) -> dict[str, Any]:
        def embed(index: Index) -> np.ndarray:
            return embeddings[[rows[file] for file in index.files()]]

        return audit(embed, protocol.people, protocol.validation, protocol.pairs, settings)

    embeddings = served.embed(list(rows))
    found = score(embeddings)
    if known := {file: group for file, group in groups.items() if group}:
        embeddings[[rows[file] for file in known]] = served.embed(list(known), list(known.values()))
        found["known_groups"] = score(embeddings)
        del found["known_groups"]["notes"]
    model = {key: served.description[key] for key in ("method", "backbone", "mirror", "dimensions")}
    return {
        "format": storage.FORMAT,
        "model": {**model, "trained_on_synthetic": served.description["trained_on"]["synthetic"]},
        "data": protocol.describe(),
        **found,
        "notes": [*notes, *found["notes"]],
    }
