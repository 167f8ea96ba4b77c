"""What a server offers. Each answer comes from the `Matcher` that `tffair.load` gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tffair.errors import InputError
from tffair.inference.feed_check import drawn_faces
from tffair.inference.matcher import Matcher
from tffair.matching.vectors import Vectors
from tffair.serving.batching import BatchedEncoder
from tffair.serving.inputs import Inputs, Tensor

Outputs = dict[str, np.ndarray]


class Signature(NamedTuple):
    required: Sequence[str]
    optional: Sequence[str] = ()
    groups: Sequence[str] = ()  # Only for a remedy that is told them. A missing one is unknown.


SIGNATURES = {
    "embed": Signature(["image"]),
    "verify": Signature(["probe", "enrolled"], ["model_digest"], ["group", "enrolled_group"]),
    "rescore": Signature(["probe", "candidates"], ["model_digest"], ["group", "candidate_groups"]),
}


class Service:
    """Many threads may use it at once."""

    def __init__(self, matcher: Matcher, batch_size: int) -> None:
        self._matcher = matcher
        self.threshold = matcher.threshold
        model = matcher.model
        origin = model.before_remedy.origin or model.origin
        self.model_digest = "" if origin is None else origin.model_digest
        face = drawn_faces(1, 1)
        self.dimensions = model.encoder.embed(face).shape[1]
        matcher.encoded(face)  # A missing detector should stop the start, and not the first request.
        model.encoder = BatchedEncoder(model.encoder, batch_size)

    def answer(self, operation: str, tensors: Sequence[Tensor]) -> Outputs:
        required, optional, groups = SIGNATURES[operation]
        told = groups if self._matcher.model.needed_groups else ()
        return getattr(self, f"_{operation}")(Inputs(tensors, required, [*optional, *told]))

    def _embed(self, inputs: Inputs) -> Outputs:
        """A face that cannot be used gets a row of zeros, which every other operation refuses."""
        rows, reasons = self._matcher.encoded(inputs.images("image"))
        embeddings = np.zeros((len(reasons), self.dimensions), np.float32)
        embeddings[reasons == ""] = rows.reshape(-1, self.dimensions)
        return {"embedding": embeddings, "reason": reasons, "model_digest": _text(self.model_digest)}

    def _verify(self, inputs: Inputs) -> Outputs:
        probe, enrolled = (self._faces(inputs, name) for name in ("probe", "enrolled"))
        found = self._matcher.compare_enrolled(
            probe, enrolled, inputs.text("group"), inputs.text("enrolled_group")
        )
        return {
            "decision": np.array([found["decision"]]),
            "reason": _text(found["reason"] or ""),
            "score": np.array([found["score"]], np.float64),
            "threshold": np.array([found["threshold"]], np.float64),
            "stranger_rate": np.array([found["stranger_rate"]], np.float64),
        }

    def _rescore(self, inputs: Inputs) -> Outputs:
        probe, candidates = (self._vectors(inputs, name) for name in ("probe", "candidates"))
        if len(probe.rows) != 1:
            raise InputError(f"probe must be one vector, not {len(probe.rows)}.")
        scores = self._matcher.score(
            probe, candidates, inputs.text("group"), inputs.texts("candidate_groups")
        )
        return {"score": scores.astype(np.float64)}

    def _faces(self, inputs: Inputs, name: str) -> Any:
        return inputs.images(name) if inputs.holds_images(name) else self._vectors(inputs, name)

    def _vectors(self, inputs: Inputs, name: str) -> Vectors:
        rows = inputs.vectors(name)
        if rows.shape[1] != self.dimensions:
            raise InputError(
                f"{name} has {rows.shape[1]} dimensions, and the encoder gives {self.dimensions}."
            )
        digest = inputs.text("model_digest")
        if digest not in (None, self.model_digest):
            raise InputError(
                f"model_digest is not this server's, {self.model_digest}. Embed the faces again with it."
            )
        return self._matcher.labelled(rows, digest)


def _text(value: str) -> np.ndarray:
    return np.array([value], object)
