"""The faces that an audit scores, and those that it could not use."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from tffair import formats, storage
from tffair.audit.inputs import provenance
from tffair.audit.inputs.sources import Source
from tffair.audit.measures.refusals import count_among, count_failures, count_listed
from tffair.data.image_paths import PREPARED
from tffair.data.index import Index
from tffair.data.protocol import Protocol
from tffair.data.report_schema import Failures
from tffair.errors import InputError
from tffair.images.guards import describe_reasons
from tffair.notes import Note


@dataclasses.dataclass(frozen=True, eq=False)
class AuditSet:
    """What all the systems of one audit are scored on.

    Attributes:
        protocol: With only the images that every system can use.
        digest: Of the labels and the images.
        refusals: The scored people's other images, if there are any.
        enrolment: What `prepare` counted, if it made the data.
        attempted: The genuine pairs by person and group, with those that a lost image is in, if any is.
    """

    protocol: Protocol
    notes: Sequence[str]
    digest: str
    refusals: Failures | None = None
    enrolment: Failures | None = None
    attempted: pd.Series | None = None

    @classmethod
    def of(
        cls,
        protocol: Protocol,
        sources: Sequence[Source],
        index: Index | None,
        notes: Sequence[str],
        files: Sequence[str],
    ) -> "AuditSet":
        """`index` is the data as it was read, and `files` are the images that are embedded, if any."""

        def reasons_of(part: Index) -> np.ndarray:
            reasons = sources[0].reasons(part)
            for source in sources[1:]:
                reasons = np.where(reasons == "", source.reasons(part), reasons)
            return reasons

        def usable(part: Index | None) -> Index | None:
            return None if part is None else part.take(reasons_of(part) == "")

        rated = protocol.rated
        reasons = reasons_of(rated)
        any_refused = (reasons != "").any()
        pairs = protocol.pairs
        if pairs is None:
            _require_enough(rated, reasons)
        elif any_refused:
            pairs = pairs.keeping(reasons == "")
        if protocol.validation is not None:
            val_reasons = reasons_of(protocol.validation)
            _require_enough(protocol.validation, val_reasons)
            if (val_reasons != "").any():
                text = f"Some of the val people's faces could not be used: {describe_reasons(val_reasons)}."
                notes = [*notes, Note("refused_faces", text)]
        scorable = dataclasses.replace(
            protocol, people=usable(protocol.people), validation=usable(protocol.validation), pairs=pairs
        )

        enrolment, unprepared = _of_preparation(index)
        return cls(
            scorable,
            notes,
            provenance.of_data(protocol, files),
            refusals=count_failures(rated, reasons) if any_refused else None,
            enrolment=enrolment,
            attempted=_attempted(protocol, unprepared) if any_refused or unprepared else None,
        )


def _require_enough(people: Index, reasons: np.ndarray) -> None:
    counts = people.take(reasons == "").counts()
    had_pairs = people.counts()["people"] < len(people) and Index.LIKELY not in people.table
    lost_all_pairs = had_pairs and counts["people"] == counts["images"]
    if (reasons != "").any() and (counts["people"] < 2 or lost_all_pairs):
        raise InputError(f"Too few faces of {people.source} can be used: {describe_reasons(reasons)}.")


def _of_preparation(index: Index | None) -> tuple[Failures | None, dict[str, int]]:
    """If `prepare` made the data: its counts, and how many images each person lost."""
    if index is None or not (Path(index.source).parent / PREPARED).is_file():
        return None, {}
    stored = storage.read_json(Path(index.source).parent / PREPARED, formats.PREPARED)
    if "failed" not in stored:
        return None, {}
    counts = cast(Failures, {key: stored[key] for key in Failures.__annotations__ if key in stored})
    return counts, dict(stored.get("failed_by_person", {}))


def _attempted(protocol: Protocol, unprepared: dict[str, int]) -> pd.Series:
    """An image that `prepare` lost counts with its person's usual group."""
    pairs, rated = protocol.pairs, protocol.rated
    if pairs is not None:
        return count_listed(rated.table, pairs.first[pairs.same], pairs.second[pairs.same])
    people = rated.person_groups().rename("group").rename_axis("identity").reset_index()
    lost = {} if rated.of_templates else unprepared  # A template stands without its lost images.
    counts = people["identity"].map(lost).fillna(0).astype(int)
    known = rated.table[~rated.table[Index.LIKELY]] if Index.LIKELY in rated.table else rated.table
    return count_among(pd.concat([known[["identity", "group"]], people.loc[people.index.repeat(counts)]]))
