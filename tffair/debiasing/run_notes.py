"""What a debias run's report must say about what its threshold covers."""

from collections.abc import Iterator

from tffair.audit.measures.warnings import (
    NOT_TRIED_ELSEWHERE,
    of_absent_groups,
    of_conditions_above,
    of_uncovered_conditions,
)
from tffair.data.report_schema import Condition
from tffair.debiasing.original import Original
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.system import RemediedSystem
from tffair.inference.face_model import FaceModel
from tffair.matching.remedies.conditions import ConditionDiscount
from tffair.notes import Note


def notes_on(
    original: Original,
    system: RemediedSystem,
    model: FaceModel,
    conditions: dict[str, Condition],
    settings: DebiasSettings,
) -> list[str]:
    """`model` is the run's."""
    notes = [*system.sample.holding.notes, *_of_conditions(original, model, conditions, settings)]
    test = system.division.test
    if test is not None and system.sample.holding.are_groups:
        setters = system.fitted.promises.setters.index
        notes += of_absent_groups(test.rated.names("group"), setters.names("group"))
    if settings.pairs_across:
        text = (
            f"Only pairs across the two values of {settings.pairs_across} were counted. The threshold "
            "promises nothing for two images of one kind."
        )
        notes.append(Note("pairs_across", text))

    tried = {part for candidate in system.fitted.candidates for part in candidate["parts"]}
    untried = [part for part in settings.remedies if part not in {*tried, *model.facts["remedy"]}]
    if untried:
        text = (
            f"These --remedies could not be tried: {', '.join(untried)}. A shift needs two classes of its "
            "kind, length needs embeddings that are longer for better photographs, and condition needs the "
            "encoder and the photographs. Without genuine pairs, only local and local_shift are fitted."
        )
        notes.append(Note("remedies_not_tried", text))
    if original.model.takes_images and not model.takes_images:
        text = "A model in memory cannot be stored, so the run takes its embeddings in place of images."
        notes.append(Note("model_not_stored", text))
    if system.source is not original.source:
        text = "The encoder is now in int8, so every gallery must be enrolled again."
        notes.append(Note("quantised", text) if settings.int8 else NOT_TRIED_ELSEWHERE)
    return notes


def _of_conditions(
    original: Original, model: FaceModel, conditions: dict[str, Condition], settings: DebiasSettings
) -> Iterator[str]:
    if ConditionDiscount.NAME not in model.facts["remedy"]:
        advice = "Give debias the encoder as --model and the photographs as --data."
        if ConditionDiscount.NAME not in settings.allowed_parts:
            advice = "Add condition to --remedies."
        elif original.photographs is not None:
            advice = "The guards refused nearly all the degraded copies, so it could not learn them."
        yield of_uncovered_conditions(advice)
    elif not conditions:
        text = "The discount for covered and degraded faces is the earlier run's. It was not measured again."
        yield Note("conditions_carried_over", text)
    yield from of_conditions_above(conditions, settings.fmr[0])
