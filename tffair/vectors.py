"""The one way in which NumPy code takes directions, for cosines."""

import numpy as np


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
