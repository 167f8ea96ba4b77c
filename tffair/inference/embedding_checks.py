"""Refuses embeddings that a remedy or an adapter was not fitted to, since it could accept any impostor."""

import numpy as np

from tffair.data.vectors import Origin, Vectors
from tffair.errors import InputError
from tffair.inference.metadata import ExportMetadata, FittedTo
from tffair.matching.metrics import METRICS, has_unit_length
from tffair.matching.remedies.profile import Profile

_MOST_UNFAMILIAR = 0.25  # A choice. Odd images give a few such embeddings, and another encoder gives most.
_ADVICE = "Give the embeddings of the encoder that it was fitted to."


def require_width_and_scale(vectors: np.ndarray, name: str, metadata: ExportMetadata) -> None:
    """`name` and `metadata` are the model's."""
    about = metadata.get("remedy")
    width = about["dimensions"] if about else metadata["dimensions"]
    if vectors.shape[1] != width:
        raise InputError(f"{name} takes embeddings of {width} dimensions, not {vectors.shape[1]}. {_ADVICE}")
    needs_lengths = about and METRICS[about["metric"]].keeps_lengths and not about["unit_length"]
    if needs_lengths and has_unit_length(vectors):
        raise InputError(
            f"These embeddings have length 1, but {name} was fitted to ones that keep their lengths. Embed "
            "the images with --metric=euclidean."
        )


def require_origin(stored: Vectors, own: Origin | None, fitted_to: FittedTo, profile: Profile | None) -> None:
    """By the digest of their encoder, or else by their look. The model's output has its `own` origin."""
    if stored.origin is not None and stored.origin == own:
        raise InputError(f"{stored.name} has passed through this model already. {_ADVICE}")
    expected = fitted_to.get("model_digest")
    if stored.origin is not None and expected is not None:
        if stored.origin.model_digest != expected:
            raise InputError(
                f"{stored.name} was made by {stored.origin.describe()}, but this model takes the vectors of "
                f"{expected[:12]}. {_ADVICE}"
            )
    elif fitted_to.get("is_fine_tuned"):
        raise InputError(
            f"{stored.name} does not say which encoder made it. This model has a fine-tuned encoder, whose "
            "embeddings cannot be told from the original's by their look. Make them with tffair embed, from "
            "the encoder.onnx in the run's folder."
        )
    elif profile is not None and stored.rows.shape[1] == len(profile.centre):
        share = profile.share_unfamiliar(stored.rows)
        if share > _MOST_UNFAMILIAR:
            raise InputError(
                f"Of {stored.name}, {share:.0%} do not look like the vectors that this model was fitted on, "
                f"so their scores would mean nothing. {_ADVICE}"
            )
