import dataclasses

import numpy as np
import pytest

from tffair import InputError
from tffair.data.index import digest_of_images
from tffair.data.readers.pairs.pair_lists import read_pairs
from tffair.data.readers.sources import synthetic_index
from tffair.data.synthetic.dataset import SyntheticSettings, synthetic_pairs
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person

SMALL = SyntheticSettings(people=10, held_out=2, images=3, size=16, shares=(7, 1, 2, 0))


def test_the_set_has_the_shares_asked_for_and_is_labelled_synthetic():
    index = synthetic_index(SMALL)
    assert index.split("train").person_groups().value_counts().to_dict() == {"A": 7, "B": 1, "C": 2}
    assert index.split("test").person_groups().value_counts().to_dict() == dict.fromkeys("ABCD", 2)
    assert index.synthetic
    assert index.table["path"].str.startswith("synthetic").all()


def test_the_seed_fixes_the_faces_and_test_people_outlast_a_larger_training_set(tmp_path, monkeypatch):
    def test_people(**changes):
        return synthetic_index(dataclasses.replace(SMALL, **changes)).split("test").fingerprint()

    first = test_people()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert test_people() == test_people(people=20) == first != test_people(seed=1)


def test_a_span_narrows_the_training_peoples_ages_and_changes_nothing_else():
    usual, short = synthetic_index(SMALL), synthetic_index(dataclasses.replace(SMALL, span=2))
    ages = [index.split("train").table.groupby("identity")["age"] for index in (usual, short)]
    widest_usual, widest_short = ((each.max() - each.min()).max() for each in ages)
    assert widest_short <= 2 < 15 < widest_usual
    assert usual.table["pose"].tolist() == short.table["pose"].tolist()
    for split in ("val", "test"):
        assert digest_of_images(usual.split(split).files()) == digest_of_images(short.split(split).files())


@pytest.mark.parametrize("split", ["val", "test"])
def test_pair_lists_stay_within_a_split_and_a_group(split):
    index = synthetic_index(SMALL)
    pairs = read_pairs(synthetic_pairs(index, split), index)
    assert pairs.images.names("split") == [split]
    np.testing.assert_array_equal(
        *(pairs.images.column("group")[rows] for rows in (pairs.first, pairs.second))
    )
    assert (pairs.first != pairs.second).all()
    assert pairs.same.mean() == 0.5


def test_difficulty_makes_people_more_alike(rng):
    def spread(difficulty):
        return np.std(
            [draw_person(0, difficulty, 20, rng).traits.mean(axis=0) for _ in range(200)], axis=0
        ).mean()

    assert spread(1) / spread(2) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(("name", "change"), [("traits", 1), ("patches", 1), ("age", 30), ("yaw", 20)])
def test_geometry_texture_age_and_pose_each_show(name, change, rng):
    photos = dataclasses.replace(draw_person(0, 1, 2, rng), age=np.array([5.0, 40.0]))
    changed = dataclasses.replace(photos, **{name: getattr(photos, name) + change})
    one, other = (draw_photos(p, 48, np.random.default_rng(0)).astype(int) for p in (photos, changed))
    assert (np.abs(one - other).mean(axis=(1, 2, 3)) > 2).all()


@pytest.mark.parametrize("shares", [(1, 1), (0, 0, 0, 0)])
def test_shares_must_cover_the_four_groups(shares):
    with pytest.raises(InputError, match="--synthetic_shares needs 4 numbers"):
        SyntheticSettings(shares=shares)
