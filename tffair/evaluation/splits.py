"""Settles who is scored, given the flags and what is known of the model's training."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tffair.console import say
from tffair.data.index import SPLITS, Index
from tffair.data.pairs import PairList
from tffair.data.protocol import Protocol, SplitSettings, listed_people
from tffair.data.splits import choose_val_people, divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.evaluation.templates import Templates, TemplateSettings
from tffair.io.grouping import regroup
from tffair.io.saved_embeddings import numbered
from tffair.io.sources import ReadSettings, SourceSettings, label_doubts, load_index, load_pairs
from tffair.serving.metadata import TrainedOn, name_digest, without_names
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class EvaluationSplitSettings(Settings):
    split: str | None = setting(
        None,
        "The people to score. Default: test, or all if the data has no splits and did not train the model.",
        choices=(*SPLITS, "all"),
    )
    val_share: float | None = setting(
        None,
        "In data without val people: the share of people who set thresholds and fit remedies, and are not "
        "scored.",
        above=0,
        below=1,
    )


def open_data(
    data: Any,
    flags: Mapping[str, Any],
    trained_on: TrainedOn | None,
    labels_only: bool = False,
    anonymous: bool = False,
) -> Index:
    """Synthetic data takes the flags that the model was trained with, unless others are given."""
    inherited = trained_on["settings"] if trained_on else {}
    synthetic = SyntheticSettings.from_flags({**inherited, **flags})
    index = load_index(data, synthetic, labels_only, ReadSettings.from_flags(flags), anonymous)
    say(f"Data: {index.source} ({index.layout}).")
    return index


def data_notes(index: Index | None, flags: Mapping[str, Any]) -> list[str]:
    if index is None:
        return []
    source, reading = SourceSettings.from_flags(flags), ReadSettings.from_flags(flags)
    return [*index.notes, *label_doubts(index, source, reading, flags.get("attributes", ()))]


def own_splits(index: Index | None, trained_on: TrainedOn | None) -> np.ndarray | None:
    """If this data trained the model, each image's split in that run."""
    if index is None or not trained_on or index.fingerprint() != trained_on["fingerprint"]:
        return None
    shares, grouped = (
        SplitSettings.from_flags(trained_on["settings"]),
        regroup(index, trained_on.get("group_by", ())),
    )
    digests = set(without_names(trained_on)["listed_people"])
    listed = [name for name in index.names("identity") if name_digest(name) in digests] if digests else []
    seed = trained_on.get("division_seed", 0)
    return divide_people(grouped, shares.val_share, shares.test_share, listed, seed).column("split")


def find_protocol(
    index: Index | None,
    flags: Mapping[str, Any],
    splits: np.ndarray | None,
    trained_on: TrainedOn | None = None,
) -> Protocol:
    """With a run's own `splits`, this repeats its division of people and its groups."""
    source = SourceSettings.from_flags(flags)
    if index is None:
        for flag in {"group_by", "val_share"} & flags.keys():
            raise InputError(f"--{flag} needs --data.")
        return _protocol(None, load_pairs(source, None, "all"), "all", flags)
    known = trained_on or TrainedOn()
    if splits is not None and not index.is_split:
        index = dataclasses.replace(index, table=index.table.assign(split=splits))
    index = regroup(index, source.group_by or (() if splits is None else known.get("group_by", ())))
    split = flags.get("split") or ("test" if index.is_split else "all")
    if split != "all":
        shares = SplitSettings.from_flags(known.get("settings", {}))
        index = divide_people(index, shares.val_share, shares.test_share)
    pairs = load_pairs(source, index, split)
    if share := flags.get("val_share"):
        index, split = _with_val_people(index, pairs, split, share), "test"
    return _protocol(index, pairs, split, flags)


def as_templates(
    index: Index | None, flags: Mapping[str, Any], splits: np.ndarray | None
) -> tuple[Templates | None, np.ndarray | None, list[str]]:
    """If the audit is of templates: them, each one's entry of the images' `splits`, and notes."""
    settings, notes = TemplateSettings.from_flags(flags), list[str]()
    if index is None and settings.templates:
        raise InputError("--templates needs --data, with a column named template.")
    if index is None or not settings.apply_to(index):
        return None, splits, notes
    index = numbered(index)
    if flags.get("skip_unreadable"):
        from tffair.pipeline.checks import skip_unreadable

        readable, _, notes = skip_unreadable(index, None)
        index = readable or index
    templates = Templates.of(index, settings.quality)
    firsts = index.column(Index.ROW)[templates.weights.indices[templates.weights.indptr[:-1]]]
    return templates, None if splits is None else splits[firsts], notes


def _with_val_people(index: Index, pairs: PairList | None, split: str, share: float) -> Index:
    """Takes the val people from among those who would be scored, except anyone whom a pair list names."""
    if split != "all" and len(index.split("val")):
        raise InputError(
            f"--val_share makes val people, but {index.source} has some. Leave it out, or add --split=all."
        )
    scored = np.full(len(index), True) if split == "all" else index.column("split") == split
    free = index.take(scored & ~index.table["identity"].isin(listed_people(pairs, index)).to_numpy())
    val = index.table["identity"].isin(choose_val_people(free, share)).to_numpy()
    if index.table["identity"][val].nunique() < 2:
        listed = " who are not in the pair list" * (pairs is not None)
        raise InputError(
            f"--val_share={share:g} gives fewer than two val people, of the {free.counts()['people']} in "
            f"{index.source}{listed}."
        )
    return dataclasses.replace(
        index, table=index.table.assign(split=np.select([val, scored], ["val", "test"], "train"))
    )


def _protocol(index: Index | None, pairs: PairList | None, split: str, flags: Mapping[str, Any]) -> Protocol:
    if not flags.get("skip_unreadable") or (index is not None and index.of_templates):
        return Protocol.of(index, pairs, split)
    from tffair.pipeline.checks import skip_unreadable  # Only images need TensorFlow.

    if index is not None and split != "all":
        index = index.take(np.isin(index.column("split"), [split, "val"]))
    index, pairs, notes = skip_unreadable(index, pairs)
    return dataclasses.replace(Protocol.of(index, pairs, split), notes=tuple(notes))


def seen_in_training(index: Index | None, protocol: Protocol, splits: np.ndarray | None) -> list[str]:
    """A note, if scored people are in the run's own train split, or failing that in the data's."""
    if index is None:
        return []
    trained = index.take((index.column("split") if splits is None else splits) == "train").names("identity")
    if not (seen := len(set(trained) & protocol.names())):
        return []
    if splits is None:
        return [
            f"{seen} scored people are in the train split. If the model saw them, the figures are too good."
        ]
    return [f"The model was trained on some of the scored people ({seen}), so the figures are too good."]
