from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine

from tffair import InputError
from tffair.data.index import Index
from tffair.methods.rlrbn.gaps import Panel, similarity


def validation(**people):
    """Each keyword is a group, and lists its people's numbers of images."""
    rows = [(f"{g}{p}", g) for g, counts in people.items() for p, n in enumerate(counts) for _ in range(n)]
    return Index(pd.DataFrame(rows, columns=["identity", "group"]).assign(path="x"), Path(), "data", "table")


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
    index = validation(a=[9] * 8, b=[1, 1, 2, 3, 4, 7], stranger=[2])
    table = Panel(index, ["a", "b"], "a", people=100, images=5).index.table
    sizes = {group: sorted(rows["identity"].value_counts()) for group, rows in table.groupby("group")}
    assert sizes == {"a": [5] * 4, "b": [2, 3, 4, 5]}


def test_gaps_are_signed_against_the_anchor():
    panel = Panel(validation(a=[2] * 3, b=[2] * 3), ["a", "b"], "b", people=3, images=2)
    apart = np.repeat(np.eye(3), 2, axis=0)
    alike = np.tile(np.eye(3)[:2], (3, 1))
    gaps = panel.gaps(np.r_[alike, apart])
    assert gaps["a"] == pytest.approx((1, np.sqrt(0.5) - 1))
    assert gaps["b"] == (0, 0)


@pytest.mark.parametrize(("people", "count"), [({"a": [2] * 5, "b": [2, 2, 1]}, 2), ({"a": [2] * 5}, 0)])
def test_too_few_people_are_refused(people, count):
    with pytest.raises(InputError, match=f"has {count} in the group 'b'"):
        Panel(validation(**people), ["a", "b"], "a", people=100, images=5)
