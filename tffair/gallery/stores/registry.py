"""Lists the stores, and opens the one that `--gallery` names. Its library is imported only then.

To add a store, write a subclass of `base.Store` in this folder, and give it a line in `DATABASES`. Its
constructor takes the address and the table's name. Then add it to the fixture `where` in
tests/gallery/conftest.py, which runs the tests that every store must pass.
"""

import dataclasses
import importlib.util
import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tffair import storage
from tffair.errors import InputError, TffairError
from tffair.gallery.stores.base import Store
from tffair.settings import Settings, setting

_ENTRIES = "entries.sqlite"
_DEFAULT_TABLE = "tffair_gallery"


class StoreKind(NamedTuple):
    """Its class as MODULE:NAME in this folder, the `library` that it needs, and the `extra` with that."""

    store: str
    library: str
    extra: str

    def load(self) -> Callable[..., Store]:
        store, library, extra = self
        if importlib.util.find_spec(library) is None:
            raise TffairError(f"This gallery needs the {extra} extra: pip install 'tffair[{extra}]'.")
        return pkgutil.resolve_name(f"{__package__}.{store}")


FOLDER = StoreKind("faiss_store:FaissStore", library="faiss", extra="faiss")
DATABASES = {  # By the scheme of the address.
    "postgresql": StoreKind("postgres_store:PostgresStore", library="psycopg", extra="pgvector"),
    "postgres": StoreKind("postgres_store:PostgresStore", library="psycopg", extra="pgvector"),
}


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
        scheme = gallery.partition("://")[0]
        if scheme not in DATABASES:
            raise InputError(f"An address in --gallery must begin with {':// or '.join(DATABASES)}://.")
        return DATABASES[scheme].load()(gallery, settings.table or _DEFAULT_TABLE)
    if settings.table is not None:
        raise InputError("--table applies only to a gallery in PostgreSQL. Leave it out.")
    folder = Path(gallery).expanduser()
    if not is_store(folder) and (folder.is_file() or storage.entries_of(folder)):
        raise InputError(
            f"--gallery={folder} is not a gallery that enrol made. Give enrol a new folder, and these faces "
            "as --data or --embeddings."
        )
    return FOLDER.load()(folder / _ENTRIES)
