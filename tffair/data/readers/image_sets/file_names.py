"""Labels in files' names: those of the public data sets, and files that are named after their people."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import pandas as pd

from tffair.data.index import MAX_AGE
from tffair.data.readers.labels.identities import UnknownPeopleError
from tffair.data.spelling import in_any_case, in_one_spelling
from tffair.errors import InputError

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
# The words before the number in names such as person12.
_ROLE = r"(?i:person|subject|user|employee|emp|staff|student|member|customer|guest|visitor|id|[a-z])"
_OF_A_PERSON = re.compile(rf"\D+|{_ROLE}[ _-]?\d+")
_OF_A_VIEW = re.compile(
    r"(?i)(.*[ _-])?(front|frontal|side|left|right|profile|copy|glasses|mask|smile|selfie|portrait"
    r"|passport|new|old|small|large|test|face|photo|cropped|aligned)"
)
_WORD = r"[^\W\d_]+"
_FILES_TO_JUDGE = 200  # A sample, so that millions of names need not be looked at.
_COUNTER = r"[ _.#-]*\(?\d+\)?$"
FILE_LAYOUT = re.compile(r"(?i)person(?P<counted>_\d+)?\.\w+")


def are_named_after_people(images: Sequence[PurePosixPath]) -> bool:
    """Whether most files have a name that could be a person's, and is not their folder's."""

    def is_named(image: PurePosixPath) -> bool:
        stem = in_any_case(image.stem)
        is_capitalised = len(stem) > 2 and image.stem[0].isupper() and not image.stem.isupper()
        shares_a_word = set(re.findall(_WORD, stem)) & set(re.findall(_WORD, in_any_case(image.parent.name)))
        return is_capitalised and not shares_a_word and not re.search(r"\d", stem) and _could_be_a_name(stem)

    some = images[:: len(images) // _FILES_TO_JUDGE + 1]
    return 2 * sum(map(is_named, some)) > len(some)


def _could_be_a_name(stem: str) -> bool:
    is_of_a_camera = re.fullmatch(_NOBODY, stem) and not re.fullmatch(r"(sam|cam|win)([ _-]\D*)?", stem)
    return bool(_OF_A_PERSON.fullmatch(stem)) and not _OF_A_VIEW.fullmatch(stem) and not is_of_a_camera


def people_in_names(source: str, paths: Iterable[str], layout: str | None) -> list[str]:
    """For files that are named after their people. Without a `layout`, that must be beyond doubt."""
    files = [PurePosixPath(path) for path in paths]
    names = pd.Series([file.stem for file in files], dtype=object)
    if layout is None:
        _require_plain_names(source, files)
    elif not (form := FILE_LAYOUT.fullmatch(layout)):
        raise InputError(f"For {source}, --layout can only be person.jpg or person_1.jpg.")
    elif form["counted"]:
        names = names.str.replace(rf"(?<=[^ _.#-]){_COUNTER}", "", regex=True)
    return in_one_spelling(names).tolist()


def _require_plain_names(source: str, files: Sequence[PurePosixPath]) -> None:
    stems = {in_any_case(file.stem) for file in files}

    def is_doubtful(file: PurePosixPath) -> bool:
        stem = in_any_case(file.stem)
        extends_another = any(stem[: gap.start()] in stems for gap in re.finditer(r"[\W_]", stem))
        return extends_another or not _could_be_a_name(stem) or len(file.parts) > 1

    doubtful = next(filter(is_doubtful, files), None)
    if doubtful is not None:
        raise UnknownPeopleError(
            f"{source} does not say who each face is, since {str(doubtful)!r} may not be a person's name. If "
            "every file's whole name is its person's, add --layout=person.jpg. If a closing number only "
            "counts that person's photographs, add --layout=person_1.jpg. Otherwise give a manifest with the "
            "column identity."
        )


def _patterns(images: Sequence[PurePosixPath]) -> dict[str, re.Pattern]:
    """In several folders, the folders say who is who, except in FG-NET."""
    names = _PATTERNS if all(image.parent == images[0].parent for image in images) else ["FG-NET"]
    return {name: re.compile(_PATTERNS[name], re.IGNORECASE) for name in names}


def labels_in_names(images: Sequence[PurePosixPath]) -> tuple[str, pd.DataFrame] | None:
    """The public set whose pattern every name fits, and the labels that the names then give."""
    for name, pattern in _patterns(images).items():
        if not all(pattern.fullmatch(image.stem) for image in images):
            continue
        stems = pd.Series([image.stem for image in images])
        table = stems.str.extract(f"^{pattern.pattern}$", pattern.flags)
        people = table["identity"]
        if name in ("LFW", "CPLFW"):  # Their patterns also fit holiday_0001 and IMG_0001.
            is_one_word = people.nunique() == 1 and "_" not in people[0]
            if is_one_word or (people.str.fullmatch(_NOBODY) | people.str.fullmatch(_ROLE)).mean() > 0.5:
                return None
        table["identity"] = in_one_spelling(people)
        if "gender" in table:
            table["gender"] = table["gender"].str.lower().map({"f": "female", "m": "male"})
        if "age" in table:
            table["age"] = table["age"].astype(float).where(lambda ages: ages <= MAX_AGE)
        return name, table
    return None


def misfit(images: Sequence[PurePosixPath]) -> PurePosixPath:
    """The first image that breaks the pattern which most of the others follow."""
    patterns = _patterns(images).values()
    misses = [[image for image in images if not each.fullmatch(image.stem)] for each in patterns]
    return (min(misses, key=len) or images)[0]
