"""The models `embed`, `verify` and `rescore`. Their answers are those of `tffair.load`."""

from typing import Any

import numpy as np

from tffair.data.vectors import Vectors
from tffair.deploy.server.inputs import Inputs, Port, Signature
from tffair.deploy.server.protocol import Outputs
from tffair.errors import InputError
from tffair.inference.face_model import Embedded
from tffair.inference.feed_check import synthetic_faces
from tffair.inference.matcher import Matcher

DIGEST = Port("model_digest")
SCORE_AND_THRESHOLD = (Port("score", "FP64"), Port("threshold", "FP64"))
# Measured bytes for a pixel: every crop is held twice, and one at a time is shrunk to the encoder's size in
# floats. That came to between 24 and 32 in all, for 16 kinds of file.
_TO_HOLD_A_CROP = 7
_TO_SHRINK_A_CROP = 25
_LARGEST_CROP = 15_000_000  # It takes as much memory as the largest photograph.


class Service:
    """Many threads may use it at once."""

    def __init__(self, matcher: Matcher) -> None:
        self.matcher = matcher
        self.threshold = matcher.threshold
        model = matcher.model
        origin = model.before_remedy.origin or model.origin
        self.model_digest = "" if origin is None else origin.model_digest
        face = synthetic_faces(1, 1)
        self.dimensions = model.encoder.embed(face).shape[1]
        matcher.encoded(face)  # A missing detector should stop the start, and not the first request.
        self.signatures = _signatures(self.dimensions, is_told_groups=bool(model.needed_groups))

    def memory_for(self, inputs: Inputs) -> int:
        """The bytes that its images take at their peak."""
        if not self.matcher.takes_crops:
            return sum(extent.memory for extent in inputs.extents)
        pixels = [extent.pixels for extent in inputs.extents]
        largest = max(pixels, default=0)
        if largest > _LARGEST_CROP:
            raise InputError(f"This server takes aligned crops, of up to {_LARGEST_CROP:,} pixels each.")
        return _TO_HOLD_A_CROP * sum(pixels) + _TO_SHRINK_A_CROP * largest

    def answer(self, model: str, inputs: Inputs) -> Outputs:
        return {"embed": self._embed, "verify": self._verify, "rescore": self._rescore}[model](inputs)

    def encoded(self, inputs: Inputs, name: str) -> Embedded:
        """The encoder's own vectors of an input's faces, after the guards."""
        return self.matcher.encoded(self._faces(inputs, name))

    def _embed(self, inputs: Inputs) -> Outputs:
        """A face that cannot be used gets a row of zeros, which every other model refuses."""
        rows, reasons = self.matcher.encoded(inputs.images("image"))
        embeddings = np.zeros((len(reasons), self.dimensions), np.float32)
        embeddings[reasons == ""] = rows.reshape(-1, self.dimensions)
        return {"embedding": embeddings, "reason": reasons, "model_digest": texts(self.model_digest)}

    def _verify(self, inputs: Inputs) -> Outputs:
        probe, enrolled = (self._faces(inputs, name) for name in ("probe", "enrolled"))
        groups = inputs.text("group"), inputs.text("enrolled_group")
        found = self.matcher.compare_enrolled(probe, enrolled, *groups)
        return {
            "decision": np.array([found["decision"]]),
            "reason": texts(found["reason"] or ""),
            "score": np.array([found["score"]], np.float64),
            "threshold": np.array([found["threshold"]], np.float64),
            "stranger_rate": np.array([found["stranger_rate"]], np.float64),
        }

    def _rescore(self, inputs: Inputs) -> Outputs:
        probe, candidates = (self._vectors(inputs, name) for name in ("probe", "candidates"))
        if len(probe.rows) != 1:
            raise InputError(f"probe must be one vector, not {len(probe.rows)}.")
        scores = self.matcher.score(probe, candidates, inputs.text("group"), inputs.texts("candidate_groups"))
        return {"score": scores.astype(np.float64)}

    def _faces(self, inputs: Inputs, name: str) -> Any:
        return inputs.images(name) if inputs.holds_images(name) else self._vectors(inputs, name)

    def _vectors(self, inputs: Inputs, name: str) -> Vectors:
        rows = inputs.vectors(name)
        if rows.shape[1] != self.dimensions:
            raise InputError(f"{name} has {rows.shape[1]} dimensions. The encoder gives {self.dimensions}.")
        digest = inputs.text("model_digest")
        if digest not in (None, self.model_digest):
            raise InputError(
                f"model_digest is not this server's, {self.model_digest}. Embed the faces again with it."
            )
        return self.matcher.labelled(rows, digest)


def _signatures(dimensions: int, is_told_groups: bool) -> dict[str, Signature]:
    def optional(others_groups: Port) -> list[Port]:
        return [DIGEST, Port("group"), others_groups] if is_told_groups else [DIGEST]

    return {
        "embed": Signature(
            required=[Port("image", shape=[-1])],
            optional=[],
            outputs=[Port("embedding", "FP32", [-1, dimensions]), Port("reason", shape=[-1]), DIGEST],
            take_images=["image"],
        ),
        "verify": Signature(
            required=[Port("probe"), Port("enrolled", shape=[-1])],
            optional=optional(Port("enrolled_group")),
            outputs=[
                Port("decision", "BOOL"),
                Port("reason"),
                *SCORE_AND_THRESHOLD,
                Port("stranger_rate", "FP64"),
            ],
            take_images=["probe", "enrolled"],
        ),
        "rescore": Signature(
            required=[Port("probe", "FP32", [dimensions]), Port("candidates", "FP32", [-1, dimensions])],
            optional=optional(Port("candidate_groups", shape=[-1])),
            outputs=[Port("score", "FP64", [-1])],
        ),
    }


def texts(*values: str) -> np.ndarray:
    return np.array(values, object)
