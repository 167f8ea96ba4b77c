import numpy as np
import pytest


@pytest.mark.parametrize("method", ["arcface", "rlrbn", "gac", "dal"])
def test_the_papers_network_takes_steps_on_small_images(trained, method):
    # Weight decay would move the kernels even if no gradient reached them.
    before, after, logs = trained(steps=2, preset="paper", method=method, image_size=32, weight_decay=0)
    assert np.isfinite(list(logs.values())).all()
    kernels = [name for name, weight in before.items() if weight.ndim == 4 and name.endswith("kernel")]
    assert sum((before[name] != after[name]).any() for name in kernels) >= 34
