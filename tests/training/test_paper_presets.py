from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tffair.models.backbones import BACKBONES, iresnet
from tffair.training.recipe import Recipe


@pytest.mark.parametrize(
    ("method", "backbone"),
    [("arcface", "iresnet50"), ("rlrbn", "iresnet34"), ("gac", "iresnet50"), ("dal", "dal64")],
)
@pytest.mark.long
def test_the_papers_preset_takes_a_step_that_reaches_every_kernel(trained, method, backbone, request):
    """The IResNets lose their depth, but keep both kinds of block and the width for Winograd's method."""
    assert Recipe.from_flags({"preset": "paper", "method": method}).encoder.backbone == backbone
    tf.config.run_functions_eagerly(method == "dal")  # Tracing its 64 layers would take longer than the step.
    request.addfinalizer(lambda: tf.config.run_functions_eagerly(False))
    shallow = dict.fromkeys(["iresnet18", "iresnet34", "iresnet50"], iresnet([2], [64]))
    # Weight decay would move the kernels even if no gradient reached them.
    flags = {"image_size": 20, "batch_size": 8, "weight_decay": 0, "dal_maximise_steps": 1}
    with mock.patch.dict(BACKBONES, shallow):
        before, after, logs = trained(steps=1, preset="paper", method=method, **flags)
    assert np.isfinite(list(logs.values())).all()
    kernels = [name for name in before if name.startswith("encoder/backbone") and name.endswith("kernel")]
    assert [(before[name] != after[name]).any() for name in kernels] == [True] * (
        64 if method == "dal" else 6
    )
