"""The data sets whose labels are in their files' names."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd

from tffair.data.index import MAX_AGE

# The first that fits every name wins.
_PATTERNS = {
    "FG-NET": r"(?P<identity>\d{3})A(?P<age>\d{2})[a-z]?",
    "MORPH": r"(?P<identity>\d+)_\d+(?P<gender>[MF])(?P<age>\d+)",
    "AgeDB": r"\d+_(?P<identity>.+)_(?P<age>\d+)_(?P<gender>[MF])",
    "CACD": r"(?P<age>\d{2})_(?P<identity>.*[a-z].*)_\d{4}",
    "LFW": r"(?P<identity>\D.*)_\d{4}",
    "CPLFW": r"(?P<identity>\D.*)_\d{1,2}",
    "Yale": r"(?P<identity>subject\d+)",
}
SETS = ", ".join(_PATTERNS)
# How cameras and programs begin a file's name.
_NOBODY = (
    r"(?i)_?(img|image|dsc[a-z]?|dcim|pxl|pict?|picture|photo|foto|gopr|dji|mg|sam|mvimg|vid|video|frame|face"
    r"|crop|scan|capture|snapshot|screenshot|win|cam|camera|file|sample|probe|query)([ _-].*|\d.*)?"
)


def _patterns(images: Sequence[PurePosixPath]) -> dict[str, re.Pattern]:
    """In several folders, the folders say who is who, except in FG-NET."""
    names = _PATTERNS if all(image.parent == images[0].parent for image in images) else ["FG-NET"]
    return {name: re.compile(_PATTERNS[name], re.IGNORECASE) for name in names}


def labels_in_names(images: Sequence[PurePosixPath]) -> tuple[str, pd.DataFrame] | None:
    for name, pattern in _patterns(images).items():
        if all(pattern.fullmatch(image.stem) for image in images):
            table = pd.Series([image.stem for image in images]).str.extract(
                f"^{pattern.pattern}$", pattern.flags
            )
            is_general = name in ("LFW", "CPLFW")
            people = table["identity"]
            is_one_word = people.nunique() == 1 and "_" not in people[0]  # As in holiday_0001.
            if is_general and (is_one_word or people.str.fullmatch(_NOBODY).mean() > 0.5):
                return None
            if "gender" in table:
                table["gender"] = table["gender"].str.lower().map({"f": "female", "m": "male"})
            if "age" in table:
                table["age"] = table["age"].astype(float).where(lambda ages: ages <= MAX_AGE)
            return name, table
    return None


def misfit(images: Sequence[PurePosixPath]) -> PurePosixPath:
    """The first image that breaks the pattern which most of the others follow."""
    patterns = _patterns(images).values()
    misses = min(
        ([image for image in images if not each.fullmatch(image.stem)] for each in patterns), key=len
    )
    return (misses or images)[0]
