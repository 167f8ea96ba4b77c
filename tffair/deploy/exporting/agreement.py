"""The check that an export answers as its run does."""

import numpy as np

from tffair.errors import TffairError

_TOLERANCE = 1e-3
_HALF_TOLERANCE = 3e-2


def require_close(name: str, found: np.ndarray, expected: np.ndarray, is_half: bool = False) -> None:
    """`is_half` is for a network that computes in float16."""
    tolerance = _HALF_TOLERANCE if is_half else _TOLERANCE
    error = np.abs(found - expected).max()
    if not error < tolerance * max(np.abs(expected).max(), 1):
        raise TffairError(
            f"The export's {name} differs from the run's encoder by {error:.2g}, so it was not kept."
        )
