"""Random samples of a gallery's entries that hardly change when the gallery does.

Each entry's number gives it a fixed, random priority. A sample has the entries that come first by that.
"""

import numpy as np
import pandas as pd


def in_random_order(numbers: np.ndarray) -> np.ndarray:
    """Their places."""
    return np.argsort(pd.util.hash_array(numbers))


def sampled(numbers: np.ndarray, count: int) -> np.ndarray:
    """The first `count` in that order, as they stand. All of them, if there are no more."""
    if len(numbers) <= count:
        return numbers
    priorities = pd.util.hash_array(numbers)
    return numbers[priorities < np.partition(priorities, count)[count]]
