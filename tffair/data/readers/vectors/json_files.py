"""Vectors in JSON, as recognition programs and vector databases write them."""

import functools
import json
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from tffair.data.readers.labels.identities import KEY
from tffair.data.readers.tabular.delimited_text import read_text
from tffair.data.readers.vectors import vector_tables
from tffair.data.readers.vectors.vector_tables import Rows
from tffair.errors import InputError

_VECTOR_WORDS = ("embedding", "vector", "encoding", "descriptor")

Record = dict[str, Any]


def read_json(path: Path, column: str | None) -> Rows:
    """From each name to its vectors, or a list of records, or the columns of a table."""
    try:
        content = json.loads(read_text(path), object_pairs_hook=functools.partial(_object, path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    content = _unwrapped(content)
    if not content or not isinstance(content, list | dict):
        raise InputError(f"{path} holds no vectors.")
    if isinstance(content, list):
        records = [each if isinstance(each, dict) else {"embedding": each} for each in content]
    elif _is_table(content):
        records = _of_columns(content)
    elif all(map(_holds_records, content.values())):
        records = [{**each, KEY: name} for name, own in content.items() for each in _listed(own)]
    else:
        entries = ((name, name, _as_list(each)) for name, each in content.items())
        return vector_tables.joined(path, entries, KEY)
    faces = [face for record in records for face in _one_a_face(_flat(record))]
    table = pd.DataFrame(faces, dtype=object)
    return vector_tables.of_table(table.set_axis(_short_names(list(table)), axis=1), str(path), column)


def _object(path: Path, pairs: list[tuple[str, Any]]) -> Record:
    """Python would keep the last of two entries with one name, and lose the first."""
    entries = dict(pairs)
    if len(entries) < len(pairs):
        name, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        raise InputError(f"{path} has the name {name!r} twice. Join the two, or give each its own name.")
    return entries


def _listed(content: Any) -> list:
    return content if isinstance(content, list) else [content]


def _as_list(content: Any) -> Any:
    """JavaScript writes a typed array as an object, with its places for keys."""
    if isinstance(content, dict) and content and all(key == str(n) for n, key in enumerate(content)):
        return list(content.values())
    if isinstance(content, list) and content and isinstance(content[0], dict):
        return [_as_list(each) for each in content]
    return content


def _holds_records(content: Any) -> bool:
    return all(isinstance(each, dict) for each in _listed(_as_list(content)))


def _unwrapped(content: Any) -> Any:
    """A reply, or a saved matcher, has its one list of records inside an object."""
    inner = content
    while isinstance(inner, dict):
        parts = [each for each in inner.values() if isinstance(each, list | dict) and each]
        if len(parts) != 1:
            return content
        inner = parts[0]
    return inner if isinstance(inner, list) and inner and _holds_records(inner) else content


def _is_table(content: Record) -> bool:
    has_text = any(isinstance(each, list) and each and isinstance(each[0], str) for each in content.values())
    return has_text or any(name.lower().removesuffix("s") in _VECTOR_WORDS for name in content)


def _of_columns(content: Record) -> list[Record]:
    columns = {
        name.lower().removesuffix("s"): pd.Series(cells, dtype=object)
        for name, cells in content.items()
        if isinstance(cells, list | dict)
    }
    return pd.DataFrame(columns).to_dict("records")


def _flat(record: Record, prefix: str = "") -> Record:
    flat = {}
    for name, content in record.items():
        content = _as_list(content)
        if isinstance(content, dict):
            flat.update(_flat(content, f"{prefix}{name}."))
        else:
            flat[prefix + name] = content
    return flat


def _one_a_face(record: Record) -> list[Record]:
    """A record may hold several vectors of its person, or none."""
    for name, content in record.items():
        is_of_vectors = any(word in name.lower() for word in _VECTOR_WORDS) and isinstance(content, list)
        if is_of_vectors and (isinstance(content[0], list) if content else name.endswith("s")):
            return [{**record, name: vector} for vector in content]
    return [record]


def _short_names(columns: list[str]) -> list[str]:
    """`payload.name` becomes `name`, unless another column would too."""
    ends = [name.rpartition(".")[2] for name in columns]
    counts = Counter(ends)
    return [end if counts[end] == 1 else name for name, end in zip(columns, ends, strict=True)]
