import numpy as np
import pytest

from tffair import InputError
from tffair.training.job import prepare_job
from tffair.training.recipe import Recipe

SKEWED = {"synthetic_people": 16, "synthetic_shares": (8, 4, 2, 2)}


@pytest.mark.parametrize(
    ("flags", "margins"),
    [
        ({"method": "mrbn"}, [0.15, 0.25, 0.45, 0.45, 0.15]),
        ({"method": "mrbn,nsoftmax"}, [0, 0.2, 0.6, 0.6, 0]),
        ({"method": "mrbn,arcface", "mrbn_highest": 0.9}, [0.3, 0.5, 0.9, 0.9, 0.3]),
        ({"method": "mrbn", "mrbn_margins": "D:0.4, C:0.3,B:0,A:0.1"}, [0.1, 0, 0.3, 0.4, 0.15]),
        ({"method": "mrbn", "synthetic_shares": (1, 1, 1, 1)}, [0.15] * 5),
    ],
)
def test_mrbn_is_linear_in_the_inverse_of_a_groups_size(prepared, flags, margins):
    _, trainer = prepared(**{**SKEWED, **flags})
    np.testing.assert_allclose(trainer.named_weights()["head/margins"].numpy(), margins, atol=1e-6)


def test_equal_margins_are_exactly_the_baseline_and_unequal_ones_are_not(trained):
    baseline = trained(method="cosface", margin=0.15)[1]
    np.testing.assert_equal(trained(method="mrbn", mrbn_highest=0.15)[1], baseline)
    assert not np.array_equal(trained(method="mrbn")[1]["head/kernel"], baseline["head/kernel"])


@pytest.mark.parametrize("preset", ["small", "paper"])
@pytest.mark.parametrize(
    ("method", "grid"),
    [
        ("rlrbn,nsoftmax", (0, 0.2, 0.4, 0.6)),
        ("dal,rlrbn", (0.15, 0.25, 0.35, 0.45)),
        ("rlrbn,arcface", (0.3, 0.4, 0.5, 0.6)),
    ],
)
def test_the_variants_have_the_papers_grids(tiny, preset, method, grid):
    job = prepare_job(Recipe.from_flags({**tiny, "preset": preset, "method": method}))
    assert job.methods[1]._space.grid == grid


@pytest.mark.parametrize(("flags", "levels"), [({}, 4), ({"rlrbn_warm_up": 0.2}, 12)])
def test_short_runs_try_four_margins_of_a_fine_grid_and_the_baselines_among_them(tiny, flags, levels):
    pairs = {"method": "rlrbn", "compare": "pairs", "images_per_person": 2}
    grid = prepare_job(Recipe.from_flags({**tiny, **pairs, **flags})).methods[1]._space.grid
    assert len(grid) == levels
    assert grid[0] < 0.15 < grid[-1]
    assert 0.15 in grid


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"method": "rlrbn,triplet"}, "cannot use rlrbn: it sets margins"),
        ({"method": "mrbn,softmax"}, "needs one of the heads nsoftmax, cosface, arcface"),
        ({"method": "mrbn,rlrbn"}, "each of mrbn and rlrbn sets the margins"),
        ({"synthetic_shares": (1, 0, 0, 0)}, "RL-RBN needs two groups or more.*only the group 'A'"),
        ({"synthetic_held_out": 2}, "needs 3 val people or more in each group"),
        ({"rlrbn_anchor": "E"}, "must be one of A, B, C, D, not 'E'"),
        ({"rlrbn_grid": "0.3,0.2"}, "rising order"),
        ({"rlrbn_budget": 0.1, "rlrbn_gap": "similarity"}, "leaves nothing after"),
        ({"rlrbn_gap": "accuracy", "rlrbn_warm_up": 0.2}, "only over a whole run"),
        ({"rlrbn_gap": "similarity", "rlrbn_warm_up": 0}, "needs a --rlrbn_warm_up above 0"),
        ({"rlrbn_control": "common"}, "needs --policy"),
        ({"rlrbn_control": "common", "policy": "nowhere"}, "needs a finished RL-RBN run"),
        ({"policy": "nowhere"}, "nowhere holds no policy"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tiny, flags, message):
    with pytest.raises(InputError, match=message):
        prepare_job(Recipe.from_flags({**tiny, "method": "rlrbn", **flags}))


@pytest.mark.parametrize("method", ["mrbn", "rlrbn"])
def test_data_without_groups_is_refused(make_images, method):
    data = make_images([f"p{person}/{n}.png" for person in range(12) for n in range(2)])
    with pytest.raises(InputError, match="have no groups"):
        prepare_job(Recipe.from_flags({"method": method, "data": str(data)}))
