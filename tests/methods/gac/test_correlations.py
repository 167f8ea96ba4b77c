import numpy as np
import pandas as pd

from tffair.methods.gac.plots import impostor_correlations


def test_the_correlations_are_numpys_for_impostor_pairs_of_two_groups(rng):
    table = pd.DataFrame({"identity": list("ppqrs"), "group": list("abbbc")})
    embeddings = rng.normal(1, 1, (5, 12))
    found, expected = impostor_correlations(embeddings, table), np.corrcoef(embeddings)
    assert list(found) == [("a", "b"), ("a", "c"), ("b", "c")]
    np.testing.assert_allclose(np.sort(found["a", "b"]), np.sort(expected[0, 2:4]), atol=1e-6)
    np.testing.assert_allclose(np.sort(found["b", "c"]), np.sort(expected[1:4, 4]), atol=1e-6)
