"""Finds the store that `--gallery` names. Its library is imported only then."""

import dataclasses
import importlib.util
import os
from pathlib import Path
from typing import Any

from tffair import storage
from tffair.errors import InputError, TffairError
from tffair.gallery.stores.base import Store
from tffair.settings import Settings, setting

STORE_HELP = "A folder for FAISS, or a database with pgvector, such as postgresql://user@host/database."
_ENTRIES = "entries.sqlite"
_DEFAULT_TABLE = "tffair_gallery"


@dataclasses.dataclass(frozen=True)
class TableSettings(Settings):
    table: str | None = setting(None, f"The gallery's table in PostgreSQL. Default: {_DEFAULT_TABLE}.")


def _is_address(gallery: Any) -> bool:
    return isinstance(gallery, str) and "://" in gallery


def is_store(gallery: Any) -> bool:
    is_path = isinstance(gallery, str | os.PathLike)
    return _is_address(gallery) or (is_path and (Path(gallery).expanduser() / _ENTRIES).is_file())


def is_room_for_a_store(gallery: Any) -> bool:
    """An empty folder, or a name that is free and is not that of a file of vectors or of labels."""
    if not isinstance(gallery, str | os.PathLike):
        return False
    path = Path(gallery).expanduser()
    if path.is_dir():
        return not storage.entries_of(path)
    return not os.path.lexists(path) and path.suffix.lower() in ("", ".faiss")


def open_store(gallery: Any, settings: TableSettings) -> Store:
    """It may be one that has yet to be made."""
    if _is_address(gallery):
        if not gallery.startswith(("postgresql://", "postgres://")):
            raise InputError("An address in --gallery must begin with postgresql://.")
        _require("pgvector", "psycopg")
        from tffair.gallery.stores.postgres_store import PostgresStore

        return PostgresStore(gallery, settings.table or _DEFAULT_TABLE)
    if settings.table is not None:
        raise InputError("--table applies only to a gallery in PostgreSQL. Leave it out.")
    folder = Path(gallery).expanduser()
    if not is_store(folder) and (folder.is_file() or storage.entries_of(folder)):
        raise InputError(
            f"--gallery={folder} is no gallery that enrol made. Give enrol a new folder, and these faces as "
            "--data or --embeddings."
        )
    _require("faiss", "faiss")
    from tffair.gallery.stores.faiss_store import FaissStore

    return FaissStore(folder / _ENTRIES)


def _require(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise TffairError(f"This gallery needs the {extra} extra: pip install 'tffair[{extra}]'.")
