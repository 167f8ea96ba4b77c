import numpy as np
import pytest

from tffair.methods.dal.diagnostics import Parts, canonical_correlation, diagnose, summarise


def parts(rng, leak, count=600, alive=True):
    """The nuisance part encodes a number, and `leak` of that number is added to the identity part."""
    value = rng.normal(size=count)
    identity, nuisance = rng.normal(size=(2, count, 24))
    identity[:, 0] += leak * value
    nuisance[:, 3] = value
    return Parts(identity, nuisance * alive, np.arange(count) // 30, (value > 0) * 1, value)


def test_a_planted_leak_is_found_at_its_size(rng):
    section = diagnose(parts(rng, 1, 1500), parts(rng, 1))
    assert section["canonical_correlation"] == pytest.approx(np.sqrt(0.5), abs=0.06)
    assert section["probe"]["r2"] == pytest.approx(0.5, abs=0.08)
    assert section["probe"]["accuracy"] == pytest.approx(0.75, abs=0.06)
    assert section["dpl"]["nuisance"]["cosine"] > 0.9


def test_a_leak_in_a_faint_direction_shows_only_in_the_strict_correlation(rng):
    def faint(count):
        drawn = parts(rng, 0, count)
        drawn.identity[:, 1] = 0.1 * drawn.targets
        drawn.identity[:, 0] += 0.75 * drawn.nuisance[:, 5]
        return drawn

    section = diagnose(faint(3000), faint(3000))
    assert section["canonical_correlation"] > 0.99
    assert section["leading_correlation"] == pytest.approx(0.75 / np.hypot(1, 0.75), abs=0.05)


def test_independent_parts_correlate_only_on_the_rows_that_were_fitted(rng):
    known = parts(rng, 0, 60)
    assert canonical_correlation(*[(known.identity, known.nuisance)] * 2, ridge=1e-4) > 0.9
    section = diagnose(known, parts(rng, 0))
    assert section["canonical_correlation"] < 0.15
    assert section["probe"]["r2"] < 0.05


def test_a_dead_nuisance_part_is_exposed_beside_its_zero_correlation(rng):
    section = diagnose(parts(rng, 3, alive=False), parts(rng, 3, alive=False))
    assert (section["canonical_correlation"], section["active_units"]) == (0, 0)
    assert section["probe"]["r2"] > 0.7
    assert " 0% of that part's units are in use" in summarise({"nuisance": "age", **section})[1]


@pytest.mark.parametrize("count", [0, 3])
def test_too_few_unseen_images_leave_the_figures_out(rng, count):
    section = diagnose(parts(rng, 1), parts(rng, 1, count))
    assert not {"canonical_correlation", "probe"} & section.keys()
