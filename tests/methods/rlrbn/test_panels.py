from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine

from tffair import InputError
from tffair.agents.space import AnchorGap, Space
from tffair.data.index import Index
from tffair.matching.metrics import COSINE
from tffair.methods.rlrbn.panels import FmrPanel, FnmrPanel, SimilarityPanel, similarity
from tffair.methods.rlrbn.settings import RlRbnSettings


def validation(**people):
    """Each keyword is a group, and lists its people's numbers of images."""
    rows = [(f"{g}{p}", g) for g, counts in people.items() for p, n in enumerate(counts) for _ in range(n)]
    return Index(pd.DataFrame(rows, columns=["identity", "group"]).assign(path="x"), Path(), "data", "table")


def make_panel(kind, index, anchor="a", people=300, images=10, metric=COSINE, fmr=0.01, groups=("a", "b")):
    setup = SimpleNamespace(
        encoder=SimpleNamespace(metric=metric), sampler=SimpleNamespace(batch_size=4), fmr=fmr
    )
    return kind([index], groups, anchor, RlRbnSettings(val_people=people, val_images=images), setup)


@given(st.integers(0, 999))
def test_similarities_follow_their_definition(seed):
    rng = np.random.default_rng(seed)
    people = rng.permutation(np.repeat(list("abcd"), rng.integers(2, 6, 4)))
    embeddings = rng.normal(size=(len(people), 5)) * rng.uniform(0.1, 9, (len(people), 1))
    own = {p: [x / np.linalg.norm(x) for x in embeddings[people == p]] for p in "abcd"}
    centre = {p: np.mean(own[p], axis=0) for p in own}
    inter = np.mean([max(1 - cosine(centre[p], centre[k]) for k in own if k != p) for p in own])
    intra = np.mean([np.mean([1 - cosine(x, centre[p]) for x in own[p]]) for p in own])
    assert similarity(embeddings, people) == pytest.approx((inter, intra))


def test_every_group_gives_equally_many_people_with_two_images_or_more():
    index = validation(a=[9] * 8, b=[1, 1, 2, 3, 4, 7], other=[2])
    table = make_panel(SimilarityPanel, index, images=5).index.table
    sizes = {group: sorted(rows["identity"].value_counts()) for group, rows in table.groupby("group")}
    assert sizes == {"a": [5] * 4, "b": [2, 3, 4, 5]}


def test_gaps_are_signed_against_the_anchor():
    panel = make_panel(SimilarityPanel, validation(a=[2] * 3, b=[2] * 3), anchor="b")
    apart = np.repeat(np.eye(3), 2, axis=0)
    alike = np.tile(np.eye(3)[:2], (3, 1))
    gaps = panel.gaps(np.r_[alike, apart])
    assert gaps["a"] == pytest.approx((1, np.sqrt(0.5) - 1, 0))
    assert gaps["b"] == (0, 0, 0)


@pytest.mark.parametrize(("people", "count"), [({"a": [2] * 5, "b": [2, 2, 1]}, 2), ({"a": [2] * 5}, 0)])
def test_too_few_people_are_refused(people, count):
    with pytest.raises(InputError, match=f"has {count} in the group 'b'"):
        make_panel(SimilarityPanel, validation(**people))


@pytest.mark.parametrize(("people", "images"), [(20, 10), (250, 1)])
def test_few_people_give_several_images_and_their_own_pairs_are_no_false_matches(people, images, rng):
    panel = make_panel(FmrPanel, validation(a=[12] * people, b=[12] * people))
    table = panel.index.table
    assert set(table["identity"].value_counts()) == {images}
    # Only a's images cluster by person. Its impostor pairs are no more alike for that.
    centres = rng.normal(size=(2 * people, 32))[pd.factorize(table["identity"])[0]]
    embeddings = 0.5 * centres * (table[["group"]] == "a").to_numpy() + rng.normal(size=centres.shape)
    assert panel.gaps(embeddings)["b"].inter == pytest.approx(0, abs=0.25)


def test_the_fnmr_reward_is_the_worst_groups_at_the_strictest_threshold(rng):
    panel = make_panel(FnmrPanel, validation(a=[4] * 60, b=[4] * 60), fmr=0.05)
    people, groups = pd.factorize(panel.index.column("identity"))[0], panel.index.column("group")
    # b's people look alike, which sets the threshold, and a's photographs are poor.
    centres = rng.normal(size=(120, 32))[people] + 0.5 * (groups == "b")[:, None]
    embeddings = centres + np.where(groups == "a", 1.3, 0.5)[:, None] * rng.normal(size=centres.shape)
    scores = COSINE.prepare(embeddings) @ COSINE.prepare(embeddings).T
    same = people[:, None] == people
    threshold = np.quantile(scores[np.outer(groups == "b", groups == "b") & ~same], 0.95)
    expected = np.mean(scores[np.triu(same, 1) & (groups == "a")] < threshold)
    gap = panel.gaps(embeddings)["b"]
    assert gap.worst_fnmr == pytest.approx(expected, abs=0.02)
    assert gap.inter > 1


@pytest.mark.parametrize(
    ("kind", "gap", "bias"),
    [("fnmr", AnchorGap(-2, worst_fnmr=0.5), 0.5), ("similarity", AnchorGap(-2, 0.5), 2.5)],
)
def test_a_stored_gap_has_two_keys_whatever_was_measured(kind, gap, bias):
    space = Space(("b",), "a", 0, (0,), gap=kind)
    stored = {"inter": -2, "intra": 0.5}
    assert space.stored(gap) == stored
    assert space.restored(stored) == gap
    assert space.bias(gap) == bias
