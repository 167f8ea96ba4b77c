"""Settles who is scored, given the flags and what is known of the model's training."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tffair.audit.inputs.templates import TemplateSettings
from tffair.console import say
from tffair.data.index import SPLITS, Index
from tffair.data.pairs import PairList
from tffair.data.protocol import Protocol, SplitSettings, listed_people
from tffair.data.readers.labels.grouping import regroup, with_sides
from tffair.data.readers.sources import ReadSettings, SourceSettings, label_doubts, load_index, load_pairs
from tffair.data.splits import choose_val_people, divide_people
from tffair.data.synthetic.dataset import SyntheticSettings
from tffair.errors import InputError
from tffair.images.unreadable import readable, readable_pairs
from tffair.inference.face_model import FaceModel
from tffair.inference.metadata import TrainedOn, name_digest, without_names
from tffair.notes import Note
from tffair.settings import NOT_A_FLAG, Settings, options_of, setting


@dataclasses.dataclass(frozen=True)
class AcrossSettings(Settings):
    pairs_across: str | None = setting(
        None, "A column with two values, such as document and selfie. Only pairs across the two count."
    )


@dataclasses.dataclass(frozen=True)
class EvaluationSplitSettings(AcrossSettings):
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


@dataclasses.dataclass(frozen=True)
class DataSettings(SourceSettings, ReadSettings, EvaluationSplitSettings, TemplateSettings):
    """How a data set is read, and who in it is scored. `drawing` has the flags given for synthetic faces."""

    drawing: Mapping[str, Any] = dataclasses.field(default_factory=dict, metadata=NOT_A_FLAG)

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "DataSettings":
        drawing = {flag: flags[flag] for flag in flags.keys() & options_of([SyntheticSettings]).keys()}
        return dataclasses.replace(cls.from_flags(flags), drawing=drawing)


def open_data(
    data: Any,
    settings: DataSettings,
    trained_on: TrainedOn | None,
    labels_only: bool = False,
    anonymous: bool = False,
    keeps_unknown: bool = False,
) -> Index:
    """Synthetic data takes the flags that the model was trained with, unless others are given."""
    inherited = trained_on["settings"] if trained_on else {}
    synthetic = SyntheticSettings.from_flags({**inherited, **settings.drawing})
    index = load_index(data, synthetic, labels_only, settings, anonymous, keeps_unknown)
    say(f"Data: {index.source} ({index.layout}).")
    return index


def data_notes(index: Index | None, settings: DataSettings, attributes: Sequence[str]) -> list[str]:
    return [] if index is None else [*index.notes, *label_doubts(index, settings, settings, attributes)]


def own_splits(index: Index | None, trained_on: TrainedOn | None) -> np.ndarray | None:
    """If this data trained the model, each image's split in that run."""
    if index is None or not trained_on or index.fingerprint() != trained_on["fingerprint"]:
        return None
    shares = SplitSettings.from_flags(trained_on["settings"])
    grouped = regroup(index, trained_on.get("group_by", ()))
    digests = set(without_names(trained_on)["listed_people"])
    listed = [name for name in index.names("identity") if name_digest(name) in digests] if digests else []
    seed = trained_on.get("division_seed", 0)
    return divide_people(grouped, shares.val_share, shares.test_share, listed, seed).column("split")


def find_protocol(
    index: Index | None,
    settings: DataSettings,
    splits: np.ndarray | None,
    trained_on: TrainedOn | None = None,
) -> Protocol:
    """With a run's own `splits`, this repeats its division of people and its groups."""
    if index is None:
        if idle := sorted({"group_by", "val_share", "pairs_across"} & settings.changed().keys()):
            raise InputError(f"--{idle[0]} needs --data.")
        return _protocol(None, load_pairs(settings, None, "all", settings.missing), "all", settings)
    known = trained_on or TrainedOn()
    if splits is not None and not index.is_split:
        index = index.assign(split=splits)
    index = regroup(index, settings.group_by or (() if splits is None else known.get("group_by", ())))
    index = with_sides(index, settings.pairs_across)
    kept_nobody_back = splits is not None and not known.get("settings", {}).get("test_share", 1)
    is_as_trained = settings.has_outside_pairs and len(index.split("val")) > 0
    fitted_on_everyone = kept_nobody_back and not is_as_trained
    has_test_people = index.is_split and not (fitted_on_everyone and not len(index.split("test")))
    split = settings.split or ("test" if has_test_people else "all")
    if split != "all":
        shares = SplitSettings.from_flags(known.get("settings", {}))
        index = divide_people(index, shares.val_share, shares.test_share)
    pairs = load_pairs(settings, index, split, settings.missing)
    if settings.pairs_across and pairs is not None:
        raise InputError("--pairs_across does not apply to a pair list, which says itself which pairs count.")
    if settings.val_share:
        index = _with_val_people(index, pairs, split, settings.val_share)
        split = "test"
    return _protocol(index, pairs, split, settings)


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
        listed = "" if pairs is None else " who are not in the pair list"
        raise InputError(
            f"--val_share={share:g} gives fewer than two val people, of the {free.counts()['people']} in "
            f"{index.source}{listed}."
        )
    return index.assign(split=np.select([val, scored], ["val", "test"], "train"))


def _protocol(index: Index | None, pairs: PairList | None, split: str, settings: DataSettings) -> Protocol:
    if not settings.skip_unreadable or (index is not None and index.of_templates):
        return Protocol.of(index, pairs, split)
    notes: list[str] = []
    if index is not None:
        needed = index if split == "all" else index.take(np.isin(index.column("split"), [split, "val"]))
        index, notes = readable(needed)
    pairs, of_pairs = readable_pairs(pairs)
    return dataclasses.replace(Protocol.of(index, pairs, split), notes=(*notes, *of_pairs))


def seen_before(
    model: FaceModel, index: Index | None, protocol: Protocol, splits: np.ndarray | None
) -> list[str]:
    """A note, if the `model` may have learnt from scored people. `splits` are its own."""
    by_name = same_names(model.name, model.known_people, protocol, is_remedy=model.stage == "remedy")
    if index is None or (by_name and splits is None):
        return by_name
    trained = index.take((index.column("split") if splits is None else splits) == "train").names("identity")
    seen = len(set(trained) & protocol.names())
    if not seen:
        return by_name
    if splits is None:
        text = (
            f"{seen} scored people are in the train split. If the model saw them, the figures are too good."
        )
        return [Note("perhaps_seen", text)]
    text = f"The model was trained on some of the scored people ({seen}), so the figures are too good."
    return [Note("seen_in_training", text)]


def same_names(run: str, people: Collection[str], protocol: Protocol, is_remedy: bool = False) -> list[str]:
    """A note, if people to be scored have the names of `people` whom a run learnt from."""
    scored = set(protocol.rated.names("identity")) if is_remedy else protocol.names()
    seen = scored & set(people)
    text = (
        f"{len(seen)} scored people have the name of someone whom {run} "
        f"{'was fitted' if is_remedy else 'trained'} "
        "on. If they are the same people, the figures are too good."
    )
    return [Note("perhaps_seen", text)] if seen else []
