import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage

from tffair.images import guards, sharpness


def out_of_focus(pixels, rng):
    return ndimage.gaussian_filter(pixels, 2.5)


def out_of_focus_and_noisy(pixels, rng):
    return out_of_focus(pixels, rng) + rng.normal(0, 3, pixels.shape)


def moving(pixels, rng):
    return ndimage.uniform_filter1d(pixels, 15, axis=1)


def smeared(pixels, rng):
    return ndimage.gaussian_filter1d(pixels, 4, axis=0)


def in_blocks(pixels, rng):
    return np.kron(pixels.reshape(16, 7, 16, 7).mean(axis=(1, 3)), np.ones((7, 7)))


def fault(pixels):
    return guards.reason_to_refuse(Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8)))


@pytest.mark.parametrize("deviation", [1.5, 2.0, 4.0])
def test_the_curvatures_are_scipys(rng, deviation):
    pixels = rng.uniform(0, 255, (80, 64))
    smooth = ndimage.gaussian_filter(pixels, deviation)
    across = np.array([[0, 0, 0], [1, -2, 1], [0, 0, 0]])
    diagonal = np.diag([1, -2, 1])
    stencils = [across, across.T, diagonal, diagonal[::-1]]
    wanted = [ndimage.correlate(smooth, stencil)[1:-1:2, 1:-1:2].ravel() for stencil in stencils]
    found = sharpness._curvatures(pixels)[sharpness._DEVIATIONS.index(deviation)]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize("change", [out_of_focus, out_of_focus_and_noisy, smeared, in_blocks])
def test_a_sharp_texture_passes_and_a_degraded_one_does_not(rng, change):
    layers = [scale * ndimage.gaussian_filter(rng.normal(size=(112, 112)), scale) for scale in (1, 2, 4, 8)]
    texture = 128 + 80 * np.sum(layers, axis=0)
    assert fault(texture) is None
    assert fault(change(texture, rng)) == guards.TOO_SMALL


def test_stripes_have_no_detail_along_them():
    stripes = np.tile(128 + 100 * np.sin(np.arange(112) / 2.5), (112, 1))
    assert fault(stripes) == fault(stripes.T) == guards.TOO_SMALL


@pytest.mark.parametrize(
    ("change", "most_passing"),
    [(out_of_focus, 0.03), (out_of_focus_and_noisy, 0.05), (moving, 0.2), (in_blocks, 0)],
)
def test_few_degraded_faces_pass(real_data, rng, change, most_passing):
    paths = pd.read_csv(real_data / "bfw/labels.csv")["path"].sample(300, random_state=0)
    faces = [np.asarray(Image.open(real_data / "bfw" / path).convert("L"), float) for path in paths]
    assert np.mean([fault(change(face, rng)) is None for face in faces]) <= most_passing
