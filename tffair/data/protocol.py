"""Who is scored: the data's split and pair list, read together and checked."""

import dataclasses

from tffair.data.galleries import roles_of
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.data.report_schema import ScoredData
from tffair.data.splits import MAX_HELD_OUT, divide_people
from tffair.errors import InputError
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class SplitSettings(Settings):
    val_share: float = setting(
        0.1, f"Without a split column: share of val people, at most {MAX_HELD_OUT}.", at_least=0, below=1
    )
    test_share: float = setting(
        0.25,
        "Without a split column: share of test people. It is 0 with --pair_images, or a pack as --pairs.",
        at_least=0,
        below=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.val_share + self.test_share >= 1:
            raise InputError("--val_share and --test_share must add up to less than 1.")


def listed_people(pairs: PairList | None, index: Index) -> list[str]:
    """The people of `index` whom the list names.

    An outside list may name them under more or fewer folders, as RFW's m.0c7mh2 is BUPT's African/m.0c7mh2.
    """
    if pairs is None:
        return []
    listed = set(pairs.images.names("identity"))
    people = index.names("identity")
    if not pairs.is_outside:
        return [name for name in people if name in listed]
    shortened = {ending for name in listed for ending in _endings(name)}
    return [name for name in people if name in shortened or listed.intersection(_endings(name))]


def _endings(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def hold_out(index: Index, pairs: PairList | None, settings: SplitSettings) -> Index:
    """Divides people for training, and makes sure that nobody in the pair list is trained on."""
    index = divide_people(index, settings.val_share, settings.test_share, listed_people(pairs, index))
    if pairs is not None and (seen := listed_people(pairs, index.split("train"))):
        raise InputError(
            f"{pairs.path} names {len(seen)} people of the train split, such as {seen[0]}. "
            "Use a list of held-out people, or move them to the test split."
        )
    return index


@dataclasses.dataclass(frozen=True, eq=False)
class Protocol:
    """The people to score, those who set thresholds, and the pair list. Each may be None."""

    split: str
    people: Index | None
    validation: Index | None
    pairs: PairList | None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, index: Index | None, pairs: PairList | None, split: str) -> "Protocol":
        """`split` is one of the index's, or "all"."""
        if index is None:
            return cls(split, None, None, pairs)
        if not index.identified:
            raise InputError(f"{index.source} is a pack, which names no people. Give it as --pairs.")
        people = index if split == "all" else index.split(split)
        count = people.counts()["people"]
        if pairs is None and (count < 2 or len(people) == count):
            roles_of(people.table, index.source)  # An empty gallery is the likelier cause.
            unit = "templates" if index.of_templates else "images"
            raise InputError(
                f"{index.source} has {count} people with {len(people)} {unit} to score (split: {split}). "
                f"Scoring needs two people or more, and two {unit} of one of them. Add people, "
                "put more in that split (the split column, or --test_share and --val_share), or give --pairs."
            )
        validation = index.split("val")
        has_val = split == "test" and validation.counts()["people"] > 1
        calibrates = has_val and not listed_people(pairs, validation)
        return cls(split, people if count > 1 else None, validation if calibrates else None, pairs)

    def images(self) -> list[Index]:
        parts = (self.people, None if self.pairs is None else self.pairs.images, self.validation)
        return [part for part in parts if part is not None]

    @property
    def rated(self) -> Index:
        """The images whose pairs give the error rates."""
        return self.images()[0] if self.pairs is None else self.pairs.images

    def names(self) -> set[str]:
        """Everyone who is scored or sets a threshold."""
        return {name for part in self.images() for name in part.names("identity")}

    def files(self) -> list[str]:
        """Every image to embed, once."""
        return list(dict.fromkeys(file for part in self.images() for file in part.files()))

    def describe(self) -> ScoredData:
        """The people whose pairs give the rates. With a pair list, rank-1 may be among others."""
        scored = self.rated
        searched = [] if self.people is None else self.people.names("identity")
        split = self.split if set(scored.names("identity")) <= set(searched) else "pair list"
        described = ScoredData(source=scored.source, synthetic=self.images()[0].synthetic, split=split)
        if scored.identified:
            described.update(scored.counts())
            if scored.of_templates:
                described["templates"] = described.pop("images")
        else:
            described["pairs"] = 0 if self.pairs is None else len(self.pairs.same)
        if searched and searched != scored.names("identity"):
            described["searched_people"] = len(searched)
        if self.pairs is not None:
            described["pair_list"] = self.pairs.path.name
        return described
