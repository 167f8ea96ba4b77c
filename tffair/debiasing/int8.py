"""`--int8`: a quantised copy of the encoder, and whether it raises any group's or cluster's FNMR."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from tffair.audit.inputs.sources import Photographs
from tffair.audit.scoring.all_pairs import some_of_each
from tffair.audit.statistics.intervals import is_higher, mean_change
from tffair.console import say
from tffair.cores import one_blas_thread
from tffair.data.report_schema import Quantising
from tffair.debiasing.degraded_copies import degraded_copies
from tffair.debiasing.fitting import RemediedSystem
from tffair.debiasing.fitting_set import FittingSet
from tffair.debiasing.inputs import Original
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.thresholds import Calibration, calibrate
from tffair.errors import InputError
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.onnx_models import OnnxGraph

# These are choices.
_CALIBRATING_FACES = 256  # Taken evenly from the clusters, so that a minority's ranges are covered.
_MOST_RISE = 0.02  # A higher rise in FNMR counts even if not significant, so that few people cannot hide it.
_FEWEST_PEOPLE = 10  # With two photographs. With fewer, one person would be over a tenth of an FNMR.


def require_quantisable(original: Original) -> None:
    encoder = original.model.encoder if original.reads_images else None
    is_foreign = isinstance(encoder, ForeignEncoder) and isinstance(encoder.graph, OnnxGraph)
    if not is_foreign:
        raise InputError(
            "--int8 needs the images without --embeddings, and an ONNX encoder as --model. For a trained "
            "run, make that file with export --format=onnx."
        )


def try_int8(
    system: RemediedSystem, settings: DebiasSettings, scratch: Path
) -> tuple[RemediedSystem, Quantising]:
    """The system to serve, and why."""
    if unjudged := too_few_to_judge(system.calibration):
        return system, Quantising(kept=False, changes={}, harmed=[], unjudged=unjudged)
    assert isinstance(system.source, Photographs)
    source = _quantised_source(system.source, system.sample, scratch)
    # The remedy and the clusters stay. Fitting them again would change the FNMRs by more than int8 does.
    sample = system.sample.with_embeddings(source.rows(system.sample.index))
    held_out = dataclasses.replace(system.held_out, sample=sample)
    with one_blas_thread():
        calibration = calibrate(held_out, settings)
    cost = cost_of_int8(system.calibration, calibration)
    if not cost["kept"]:
        return system, cost
    degraded = degraded_copies(source, sample, settings)
    return system._replace(source=source, calibration=calibration, held_out=held_out, degraded=degraded), cost


def _quantised_source(photographs: Photographs, sample: FittingSet, scratch: Path) -> Photographs:
    """It lasts as long as the `scratch` folder."""
    from tffair.inference.quantising import quantised  # ONNX Runtime's quantiser is slow to import.

    say("Quantising the encoder to int8.")
    files = sample.index.files()
    chosen = some_of_each(sample.clusters.codes, min(_CALIBRATING_FACES, len(files)), 0)
    faces = photographs.pixels([files[row] for row in chosen])
    model = photographs.model
    encoder = quantised(model.encoder, faces, scratch)
    metadata = model.metadata.copy()
    metadata.pop("model_sha256", None)
    contents = encoder.graph.contents
    model = dataclasses.replace(model, open_encoder=lambda: encoder, contents=contents, metadata=metadata)
    return photographs.through(model)


def too_few_to_judge(calibration: Calibration) -> list[str]:
    """The groups and clusters in which a rise in FNMR could not be seen."""
    by_class = _by_class(_fnmr_by_person(calibration), calibration.sample)
    return [name for name, fnmrs in by_class.items() if len(fnmrs) < _FEWEST_PEOPLE]


def cost_of_int8(original: Calibration, int8: Calibration) -> Quantising:
    """Each has its own threshold, which holds the FMRs, so the cost is in the FNMRs."""
    rises = _by_class(_fnmr_by_person(int8) - _fnmr_by_person(original), original.sample)
    changes = {name: mean_change(own, len(rises)) for name, own in rises.items()}
    harmed = [name for name, own in changes.items() if is_higher(own) or own["difference"] > _MOST_RISE]
    return Quantising(kept=not harmed, changes=changes, harmed=harmed, unjudged=[])


def _by_class(of_people: pd.Series, sample: FittingSet) -> dict[str, np.ndarray]:
    """The values of everyone, and of each group and cluster. A tiny one is judged only among everyone."""
    identities = sample.index.column("identity")
    everyone = len(set(identities))
    clusters = np.array([*sample.clusters.names, ""], object)[sample.clusters.codes]
    classes = {"everyone": of_people.to_numpy()}
    for labels in (sample.index.column("group"), clusters):
        for name in sorted(set(labels) - {""}):
            people = set(identities[labels == name])
            if _FEWEST_PEOPLE <= len(people) < everyone:
                classes[name] = of_people[of_people.index.isin(people)].to_numpy()
    return classes


def _fnmr_by_person(calibration: Calibration) -> pd.Series:
    pairs = calibration.pairs
    rejected = ~pairs.genuine.accepted(calibration.threshold)
    return pd.Series(rejected).groupby(pairs.images["identity"].to_numpy()[pairs.genuine.first]).mean()
