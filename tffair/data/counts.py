"""What reports and runs record of their data."""

from typing import TypedDict


class ImageCounts(TypedDict):
    images: int
    people: int
    without_group: int
    without_age: int


class ScoredData(TypedDict, total=False):
    """A report's `data` section. A source that names no images has `pairs` in place of their counts."""

    source: str
    synthetic: bool
    split: str
    images: int
    people: int
    without_group: int
    without_age: int
    pairs: int
    pair_list: str
    searched_people: int
    templates: int
