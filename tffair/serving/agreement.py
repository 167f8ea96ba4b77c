"""The check that an export answers as its run does."""

import numpy as np

from tffair.errors import TffairError

_TOLERANCE = 1e-3


def require_close(name: str, found: np.ndarray, expected: np.ndarray) -> None:
    if not (error := np.abs(found - expected).max()) < _TOLERANCE * max(np.abs(expected).max(), 1):
        raise TffairError(
            f"The export's {name} differs from the run's encoder by {error:.2g}, so it was not kept."
        )
