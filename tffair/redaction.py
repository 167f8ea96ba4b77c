"""Takes images and vectors out of a text, in whichever form they were written into it."""

import re
from collections.abc import Callable

LEFT_OUT = "<data left out>"

# A data URL, Python's literal for bytes, and more hexadecimal digits than any digest has.
_DATA_URL = r"\bdata:\w+/[\w.+-]+(?:;[\w=.-]+)*,[^\s'\"]+"
_BYTES = r"""(?<![\w'"])b(?P<quote>['"])(?=.{0,40}\\x)(?:(?!(?P=quote))[^\\\n]|\\.){40,}(?P=quote)?"""
_HEXADECIMAL = r"(?<![0-9a-fA-F])[0-9a-fA-F]{130,}"
_PLAINLY_DATA = re.compile(f"{_DATA_URL}|{_BYTES}|{_HEXADECIMAL}")

# Either alphabet of base64, perhaps escaped for a URL or for JSON, and perhaps wrapped into lines.
_LETTER = r"(?:[A-Za-z0-9+/_%=-]|\\/)"
_BASE64 = re.compile(rf"{_LETTER}{{60,}}(?:(?:\r?\n|\\r\\n|\\n){_LETTER}+)*")
_SHORTEST_BASE64 = 80  # A vector of 16 float32 takes 88 letters.
_LONGEST_PATH = 400  # A choice. A longer run of these letters is taken for data, whatever it looks like.
# Base64 is 41% capitals and 3% separators. A path or a name has fewer of the first, or more of the second.
# The two limits are choices in between.
_LEAST_CAPITALS = 0.2
_MOST_SEPARATORS = 0.1

# A file's bytes, read as text: what cannot be printed, as it is or escaped, with a little text in between.
# In what was taken for a path, the backslashes have become slashes.
_UNPRINTABLE = r"(?:[\x00-\x08\x0e-\x1f\x7f-\x9f\ufffd\udc80-\udcff]|[\\/](?:x|u00|udc)[0-9a-f]{2})"
_BINARY = re.compile(rf"{_UNPRINTABLE}(?:.{{0,100}}?{_UNPRINTABLE})*", re.DOTALL)
_FEWEST_UNPRINTABLE = 24  # A choice. A file's name in another encoding may have some.

# Numbers in a row, as Python, NumPy, JSON, pgvector or a spreadsheet writes them.
_NUMBER = r"[-+]?\d+(?:\.\d*)*(?:[eE][-+]?\d+)?"
_BETWEEN = r"""(?:[\s,;|'"()\[\]{}]|\\[nt]|\.\.\.|np\.\w+\()+"""
_NUMBERS = re.compile(rf"(?<![\w.]){_NUMBER}(?:{_BETWEEN}{_NUMBER}){{5,}}")
# These are choices. A flag may list several values, and a message several groups.
_FEWEST_NUMBERS = 16
_FEWEST_FRACTIONS = 8


def redact(text: str) -> str:
    """Paths, names, digests and short lists of numbers stay as they are."""
    text = _PLAINLY_DATA.sub(LEFT_OUT, text)
    text = _leave_out(_BINARY, _is_binary, text)
    text = _leave_out(_BASE64, _is_base64, text)
    return _leave_out(_NUMBERS, _is_array, text)


def _leave_out(candidates: re.Pattern[str], is_data: Callable[[str], bool], text: str) -> str:
    return candidates.sub(lambda found: LEFT_OUT if is_data(found[0]) else found[0], text)


def _is_binary(text: str) -> bool:
    return len(re.findall(_UNPRINTABLE, text)) >= _FEWEST_UNPRINTABLE


def _is_base64(text: str) -> bool:
    if len(text) < _SHORTEST_BASE64:
        return False
    if max(map(len, text.splitlines())) > _LONGEST_PATH:
        return True
    capitals = sum(map(str.isupper, text)) / len(text)
    separators = sum(map(text.count, "/_-")) / len(text)
    return capitals >= _LEAST_CAPITALS and separators <= _MOST_SEPARATORS


def _is_array(text: str) -> bool:
    numbers = re.findall(_NUMBER, text)
    fractions = [number for number in numbers if "." in number]
    is_abridged = "..." in text
    return is_abridged or len(numbers) >= _FEWEST_NUMBERS or len(fractions) >= _FEWEST_FRACTIONS
