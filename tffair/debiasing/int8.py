"""`--int8`: a quantised copy of the encoder, and whether any group or cluster would pay for it."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from tffair.audit.inputs.sources import Photographs
from tffair.audit.scoring.all_pairs import some_of_each
from tffair.console import say
from tffair.cores import one_blas_thread
from tffair.data.report_schema import Change, Quantising
from tffair.debiasing.original import Original
from tffair.debiasing.promises import Promises
from tffair.debiasing.sample import FittingSet
from tffair.debiasing.settings import DebiasSettings
from tffair.debiasing.system import RemediedSystem, copies_of
from tffair.errors import InputError
from tffair.inference.foreign import ForeignEncoder
from tffair.inference.onnx_models import OnnxExport, OnnxGraph

_CALIBRATING_FACES = 256  # Taken evenly from the clusters, so that a minority's ranges are covered.
_RISK = 0.025
# A rise of the FNMR that counts as a cost even if it is not significant, so that few people cannot hide one.
MOST_RISE = 0.02
# Named people with two photographs. With fewer, one person's rejections would be over a tenth of an FNMR.
FEWEST_PEOPLE = 10


def require_quantisable(original: Original) -> None:
    encoder = original.model.encoder if original.reads_images else None
    is_foreign = isinstance(encoder, ForeignEncoder) and isinstance(encoder.graph, OnnxGraph)
    if not (is_foreign or isinstance(encoder, OnnxExport)):
        raise InputError(
            "--int8 needs the images without --embeddings, and an ONNX encoder as --model. For a trained "
            "run, make that file with export --format=onnx."
        )


def try_int8(
    system: RemediedSystem, original: Original, entries: pd.Series, settings: DebiasSettings, scratch: Path
) -> tuple[RemediedSystem, Quantising]:
    """The system to serve, and why."""
    if unjudged := too_few_to_judge(system.fitted.promises):
        return system, Quantising(kept=False, changes={}, harmed=[], unjudged=unjudged)
    assert original.photographs is not None
    source = _quantised_source(original.photographs, system.sample, scratch)
    # The remedy and the clusters stay. Fitting them again would change the FNMRs by more than int8 does.
    sample = system.sample.with_embeddings(source.rows(system.sample.index))
    held_out = dataclasses.replace(system.fitted.held_out, sample=sample)
    with one_blas_thread():
        promises = Promises.of(held_out, entries, settings)
    cost = cost_of_int8(system.fitted.promises, promises)
    if not cost["kept"]:
        return system, cost
    fitted = system.fitted._replace(promises=promises, held_out=held_out)
    copies = copies_of(source, sample, settings)
    return RemediedSystem(source, source.model.origin, system.division, sample, copies, fitted), cost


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
    return photographs.through(
        dataclasses.replace(
            model, open_encoder=lambda: encoder, contents=encoder.graph.contents, metadata=metadata
        )
    )


def too_few_to_judge(promises: Promises) -> list[str]:
    """The groups and clusters in which a cost could not be seen."""
    judged = _fnmr_by_person(promises).index
    return [
        name for name, own in _people_by_class(promises).items() if own.isin(judged).sum() < FEWEST_PEOPLE
    ]


def cost_of_int8(original: Promises, int8: Promises) -> Quantising:
    """Each has its own threshold, which holds the FMRs, so the cost is in the FNMRs."""
    rises = (_fnmr_by_person(int8) - _fnmr_by_person(original)).dropna()
    classes = _people_by_class(original)
    changes = {
        name: _change(rises[rises.index.isin(people)].to_numpy(), len(classes))
        for name, people in classes.items()
    }
    harmed = [
        name for name, own in changes.items() if own["difference"] > (0 if own["beyond_noise"] else MOST_RISE)
    ]
    return Quantising(kept=not harmed, changes=changes, harmed=harmed, unjudged=[])


def _people_by_class(promises: Promises) -> dict[str, pd.Index]:
    """Everyone, and each group and cluster. One that is itself tiny is judged only among the others."""
    setters = promises.setters
    identities = setters.index.column("identity")
    clusters = np.array([*setters.clusters.names, ""], object)[setters.clusters.codes]
    everyone = pd.Index(identities).unique()
    classes = {"everyone": everyone}
    for labels in (setters.index.column("group"), clusters):
        for name in sorted(set(labels) - {""}):
            people = pd.Index(identities[labels == name]).unique()
            if FEWEST_PEOPLE <= len(people) < len(everyone):
                classes[name] = people
    return classes


def _fnmr_by_person(promises: Promises) -> pd.Series:
    """At the served threshold, on the pairs that were held out."""
    pairs = promises.pairs
    rejected = ~pairs.genuine.accepted(promises.thresholds[0]["threshold"])
    return pd.Series(rejected).groupby(pairs.images["identity"].to_numpy()[pairs.genuine.first]).mean()


def _change(rises: np.ndarray, comparisons: int) -> Change:
    """Student's paired test over people, after allowing for so many `comparisons`."""
    mean, error = float(rises.mean()), float(rises.std(ddof=1) / np.sqrt(len(rises)))
    half, significant = error * special.stdtrit(len(rises) - 1, [1 - _RISK, 1 - _RISK / comparisons])
    return Change(
        difference=mean,
        interval=[float(mean - half), float(mean + half)],
        beyond_noise=bool(abs(mean) > significant),
    )
