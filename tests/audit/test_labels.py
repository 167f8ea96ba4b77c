from hypothesis import given
from hypothesis import strategies as st

from tffair.audit.pages import labels


@given(st.sets(st.text("ab 東\n", max_size=6).map(lambda middle: "x" * 20 + middle + "y" * 20), max_size=8))
def test_labels_are_short_and_distinct(names):
    found = labels.short(names, 24)
    assert len(set(found.values())) == len(names)
    assert all(len(label) <= 28 and label.isprintable() for label in found.values())


def test_a_label_keeps_the_words_that_differ():
    names = [f"People who were born in the {side} of the country and stayed" for side in ("north", "south")]
    north, south = labels.short(names, 30).values()
    assert "north" in north
    assert "south" in south


def test_a_picture_numbers_the_names_that_its_font_lacks():
    assert labels.for_png(["東京", "Süd", "大阪"], 20) == {"Süd": "Süd", "大阪": "no. 2", "東京": "no. 3"}
