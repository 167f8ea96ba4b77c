"""A model as every command uses it."""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tffair import storage
from tffair.console import progress
from tffair.data.report_schema import ModelFacts, Threshold
from tffair.data.vectors import Origin, Vectors, require_same_origin
from tffair.errors import InputError
from tffair.images.default_detector import open_detector
from tffair.images.detection import Detector
from tffair.images.faces import Change, FaceReader, FaceSettings, Photograph
from tffair.images.guards import FLAT
from tffair.inference import embedding_checks, input_checks
from tffair.inference.encoders import Contents, Groups, RuntimeEncoder
from tffair.inference.metadata import ExportMetadata, TrainedOn, facts_in, metric_in
from tffair.matching.metrics import DOT, METRICS, WHICH_METRIC, Metric, has_unit_length, row_blocks
from tffair.matching.remedies.profile import Profile
from tffair.matching.remedies.quality import LengthOffset
from tffair.matching.remedies.remedy import Remedy, group_numbers
from tffair.matching.score_curves import ScoreCurve
from tffair.notes import Note, say_notes

HELD_OUT_PAIRS = "the pairs held out in cross-validation"


class Embedded(NamedTuple):
    """`reasons` has an entry for each photograph, and `rows` for each whose reason is empty."""

    rows: np.ndarray
    reasons: np.ndarray


@dataclasses.dataclass(eq=False)
class FaceModel:
    """An encoder or none, a remedy or none, a metric and thresholds.

    Its rows keep the lengths that the encoder gave them, until the `metric` prepares them.

    Attributes:
        name: What messages call it.
        facts: What a report says of it.
        open_encoder: Gives its encoder. It is called once, and only if images need it.
        remedy: Changes the encoder's vectors, given their groups. It may also be a trained adapter.
        metadata: What one of our own models records of itself.
        contents: Gives the files or bytes that identify it.
        thresholds: Those that it serves, as reports show them.
        objections: The reasons why its own report says not to deploy it.
        missed_conditions: Those under which that report found its FMR significantly above the target.
        known_people: The names of those whom it was trained or fitted on, if it is a run.
        fitted_with: The flags that debias was given, if it is a debias run.
        optional_groups: The groups that it estimates, and can be told instead.
        input_flags: The flags that say how it is fed, with the values that are in effect.
        knows_metric: False if the cosine is only assumed.
        fitted: The remedy's own arithmetic, which only a debias run has.
        reading: The detector that it brings, or that it takes only crops. The user's own settings come first.
        detectors: Opens each detector once, for all its readers.
    """

    name: str
    metric: Metric
    facts: ModelFacts
    open_encoder: Callable[[], RuntimeEncoder] | None = None
    remedy: Callable[[np.ndarray, Groups], np.ndarray] | None = None
    metadata: ExportMetadata = dataclasses.field(default_factory=lambda: ExportMetadata())
    contents: Callable[[], Contents] = list
    thresholds: Sequence[Threshold] = ()
    objections: Sequence[str] = ()
    missed_conditions: Sequence[str] = ()
    known_people: Collection[str] = ()
    fitted_with: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    optional_groups: Sequence[str] = ()
    input_flags: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    knows_metric: bool = True
    fitted: Remedy | None = None
    reading: FaceSettings | None = None
    detectors: Callable[..., Detector] = dataclasses.field(
        default_factory=lambda: functools.cache(open_detector)
    )
    _said: set[str] = dataclasses.field(default_factory=set, init=False)  # The codes of its notes so far.
    _ignores_groups = False

    @classmethod
    def described_by(
        cls,
        metadata: ExportMetadata,
        name: str,
        open_encoder: Callable[[], RuntimeEncoder],
        remedy: Callable[[np.ndarray, Groups], np.ndarray],
        contents: Callable[[], Contents],
    ) -> "FaceModel":
        """One of our own. Its `metadata` says whether it has the encoder, the remedy or both."""
        about = metadata.get("remedy")
        takes_images = about["takes"] == "images" if about else "height" in metadata
        thresholds = metadata.get("thresholds", [])
        if about:
            thresholds = [{**each, "threshold_from": HELD_OUT_PAIRS} for each in thresholds]
        return cls(
            name,
            metric_in(metadata),
            facts_in(metadata),
            open_encoder=open_encoder if takes_images else None,
            remedy=remedy if about or not takes_images else None,
            metadata=metadata,
            contents=contents,
            thresholds=thresholds,
            objections=metadata.get("do_not_deploy", ()),
            missed_conditions=metadata.get("missed_conditions", ()),
        )

    @functools.cached_property
    def encoder(self) -> RuntimeEncoder:
        if self.open_encoder is None:
            what = "holds no encoder" if self.stage == "remedy" else "was trained on embeddings"
            raise InputError(
                f"{self.name} {what}, so it cannot take images. Give it its encoder's --embeddings, or make "
                "a run that holds the encoder."
            )
        return self.open_encoder()

    @functools.cached_property
    def before_remedy(self) -> "FaceModel":
        """Its encoder alone, whose vectors are the ones to keep in a database."""
        if self.remedy is None:
            return self
        if self.fitted is None and self.takes_images:
            raise InputError(
                f"{self.name} has its encoder and its remedy in one graph. Give the debias run, or its "
                "export with --format=server."
            )
        about = self.metadata.get("remedy")
        bare = FaceModel(
            self.name,
            METRICS[about["metric"]] if about else self.metric,
            about["encoder"] if about else self.facts,
            open_encoder=lambda: self.encoder,
            metadata=ExportMetadata(trained_on=self.metadata["trained_on"]),
            reading=self.reading,
            detectors=self.detectors,
        )
        digest = self.metadata.get("fitted_to", {}).get("model_digest")
        bare.origin = None if digest is None else Origin(digest, "encoder")
        return bare

    @property
    def takes_images(self) -> bool:
        return self.open_encoder is not None

    @property
    def stage(self) -> str:
        """What gives its rows: an "encoder", an "adapter" or a "remedy"."""
        if self.metric is DOT:
            return "remedy"
        return "encoder" if self.remedy is None else "adapter"

    @property
    def trained_on(self) -> TrainedOn | None:
        """How to recognise its training data and find the held-out people, if that is known."""
        return self.metadata.get("trained_on")

    @property
    def needed_groups(self) -> Sequence[str]:
        """If it is told each face's group, their names. Any other group gets the strictest one's shift."""
        about = self.metadata.get("remedy")
        return about["groups"] if about and about["group_use"] == "known" else []

    @property
    def has_two_sides(self) -> bool:
        """Whether its probe vectors differ from its gallery vectors."""
        about = self.metadata.get("remedy")
        return about is not None and self.metadata["dimensions"] > about["dimensions"]

    @functools.cached_property
    def sha256(self) -> str | None:
        """A model in memory has none."""
        if "model_sha256" in self.metadata:
            return self.metadata["model_sha256"]
        contents = self.contents()
        return storage.digest(contents) if contents else None

    @functools.cached_property
    def origin(self) -> Origin | None:
        """That of its rows. The same weights give other vectors if they are fed otherwise."""
        if self.sha256 is None:
            return None
        keys = ("mirror", "input", "input_mean", "input_std", "input_standardise")
        feeding = [self.facts.get(key) for key in keys if self.stage != "remedy"]
        return Origin(storage.digest([json.dumps([self.sha256, *feeding]).encode()]), self.stage)

    @functools.cached_property
    def profile(self) -> Profile | None:
        """Of the embeddings that its remedy was fitted on."""
        fitted_to = self.metadata.get("fitted_to")
        return None if fitted_to is None else Profile.of_json(fitted_to["profile"])

    @functools.cached_property
    def curves(self) -> dict[int, ScoreCurve]:
        """By the number of enrolled photographs. Only a debias run can pool several."""
        curves = {}
        for stored in self.metadata.get("curves", ()):
            if stored["photographs"] == 1:
                asked = {each["target_fmr"]: each["threshold"] for each in self.thresholds}
                curves[1] = ScoreCurve.of_json(stored, asked)
            elif self.fitted is not None:
                curves[stored["photographs"]] = ScoreCurve.of_json(stored, {})
        return curves

    def reader(self, settings: FaceSettings) -> FaceReader:
        are_synthetic = self.trained_on is not None and self.trained_on["synthetic"]
        reader = FaceReader(settings, self.encoder.size, are_synthetic, self.detectors)
        if self.reading is not None and settings.detector is None:
            reader.own_detector = self.reading.detector
            if settings.align is None:
                reader.settings = dataclasses.replace(settings, align=self.reading.align)
        return reader

    def embed(
        self,
        photographs: Sequence[Photograph],
        reader: FaceReader,
        groups: Groups = None,
        change: Change | None = None,
    ) -> Embedded:
        """`change` is made to each face after it has passed the guards."""
        groups = self._own_group_names(groups, len(photographs))
        blocks = []
        reasons: list[str] = []
        with progress("Embedding", len(photographs)) as bar:
            for faces in reader.batches(photographs):
                usable = [len(reasons) + place for place, reason in enumerate(faces.reasons) if not reason]
                reasons += faces.reasons
                if usable:
                    pixels = [_changed(each, change) for each in faces.pixels] if change else faces.pixels
                    rows = self._of_faces(pixels, groups and [groups[place] for place in usable])
                    refused = self._refused_by_the_graph(pixels, rows)
                    for row in refused:
                        reasons[usable[row]] = FLAT
                    blocks.append(np.delete(rows, refused, axis=0))
                bar.update(len(faces.reasons))
        if all(reasons):
            return Embedded(np.empty((0, 0), np.float32), np.array(reasons, object))
        names = [
            photograph if isinstance(photograph, str) else f"image {row + 1}"
            for row, photograph in enumerate(photographs)
            if not reasons[row]
        ]
        checked = Vectors(f"the output of {self.name}", np.vstack(blocks), np.array(names, object))
        return Embedded(checked.rows, np.array(reasons, object))

    def _refused_by_the_graph(self, pixels: Sequence[np.ndarray], rows: np.ndarray) -> list[int]:
        """Our exports give NaN for a blank image, also where the guards are off. Any other NaN is a fault."""
        without_vector = np.flatnonzero(np.isnan(rows).all(axis=1)).tolist()
        return [row for row in without_vector if input_checks.is_refused(pixels[row], self.encoder.size)]

    def _of_faces(self, pixels: Sequence[np.ndarray], groups: Groups) -> np.ndarray:
        if self.remedy is None or self.encoder.holds_remedy:
            return self.encoder.embed(pixels, groups)
        return self.remedy(self.encoder.embed(pixels), groups)

    def of_vectors(self, vectors: np.ndarray, groups: Groups = None) -> np.ndarray:
        """Its rows, from the embeddings that its encoder gave."""
        self.require_like_its_encoders(vectors)
        return self.remedied(vectors, groups)

    def remedied(self, vectors: np.ndarray, groups: Groups) -> np.ndarray:
        """The same for embeddings that need no check."""
        if self.remedy is None:
            return vectors
        groups = self._own_group_names(groups, len(vectors))
        blocks = [
            self.remedy(np.asarray(vectors[rows], np.float32), groups and groups[rows])
            for rows in row_blocks(len(vectors), 8 * vectors.shape[1])
        ]
        return np.vstack(blocks)

    def _own_group_names(self, groups: Groups, count: int) -> Groups:
        """As the model spells them, with "" for a group that it does not know."""
        if not self.needed_groups:
            return groups if self.optional_groups else None
        numbers = group_numbers(self.needed_groups, None if self._ignores_groups else groups, count)
        if np.any(numbers < 0):
            self._meet_unknown_groups()
        names = [*self.needed_groups, ""]
        return [names[number] for number in numbers]

    def ignore_groups_unless_among(self, groups: Sequence[str]) -> None:
        """A threshold that was set on the strictest shift alone holds for no face that gets a milder one."""
        numbers = group_numbers(self.needed_groups, groups, len(groups))
        self._ignores_groups = not np.any(numbers >= 0)

    def _meet_unknown_groups(self) -> None:
        known = ", ".join(self.needed_groups)
        if self.fitted is None and not self.metadata.get("takes_unknown_groups"):
            raise InputError(
                f"{self.name} would let in too many impostors of an unknown group. Give each face one of the "
                f"groups {known}, or export its run again."
            )
        text = (
            f"Some faces have none of the groups {known}. They get the strictest group's shift, so their "
            "genuine users are rejected more often."
        )
        self._say_once(Note("unknown_groups", text))

    def _say_once(self, note: Note) -> None:
        if note.code not in self._said:
            self._said.add(note.code)
            say_notes([note])

    def require_like_its_encoders(self, vectors: np.ndarray) -> None:
        """Refuses vectors of another width or scale than its remedy was fitted to."""
        if self.remedy is None:
            return
        embedding_checks.require_width_and_scale(vectors, self.name, self.metadata)
        if LengthOffset.NAME in self.facts.get("remedy", ()) and has_unit_length(vectors):
            text = (
                f"These embeddings have length 1, so {self.name} cannot judge the photographs' quality, and "
                "takes each for an average one. With the encoder's own lengths it rejects fewer people."
            )
            self._say_once(Note("lengths_lost", text))

    def require_its_encoders(self, stored: Vectors) -> None:
        """Refuses embeddings that its encoder did not make, as far as their file and their look can show."""
        stored.refuse_remedy()
        if self.remedy is None:
            require_same_origin("--model", self.origin, stored.name, stored.origin)
        else:
            fitted_to = self.metadata.get("fitted_to", {})
            embedding_checks.require_origin(stored, self.origin, fitted_to, self.profile)

    def require_deployable(self, force: bool) -> None:
        require_deployable(self.name, self.objections, force)

    def served_score(self, fmr: float | None = None) -> float | None:
        """The lowest score that matches: at its threshold for `fmr`, or else at its first, if it has any."""
        for stored in self.thresholds:
            if fmr in (None, stored.get("target_fmr")):
                return self.metric.shown(stored["threshold"])
        if fmr is None:
            return None
        known = [f"{each['target_fmr']:g}" for each in self.thresholds if "target_fmr" in each]
        if curve := self.curves.get(1):
            if (threshold := curve.threshold_for(fmr)) is not None:
                return threshold
            if curve.reach < curve.rates[0]:
                known.append(f"and any from {curve.reach:g} to {curve.rates[0]:g}, where its data runs out")
        only = f", only for {', '.join(known)}" if known else ""
        raise InputError(
            f"The model has no threshold for FMR {fmr:g}{only}. Get one from debias --fmr={fmr:g}."
        )

    def users_score(self, threshold: float, named: Metric | None) -> float:
        """The lowest score that matches at a user's `threshold`. They may have `named` its metric."""
        if not self.knows_metric:
            raise InputError(f"The model does not say what --threshold={threshold:g} is. {WHICH_METRIC}")
        if self.stage == "remedy" and named:
            raise InputError(
                f"With a remedy, --threshold is on the remedy's own scale, and not on that of --metric="
                f"{named.name}. Leave out --threshold to use the run's, or --metric to confirm the scale."
            )
        self.metric.require_on_scale(threshold)
        return self.metric.shown(threshold)


def require_deployable(name: str, objections: Sequence[str], force: bool) -> None:
    if objections and not force:
        raise InputError(
            f"The report of {name} says: Do not deploy it. {' '.join(objections)} "
            "To use it all the same, add --force."
        )


def _changed(face: np.ndarray, change: Change) -> np.ndarray:
    return change(face.astype(np.float32)).round().clip(0, 255).astype(np.uint8)
