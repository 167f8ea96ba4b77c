"""Remove a person from a gallery in FAISS or in PostgreSQL."""

from collections.abc import Sequence
from typing import Any

from pandas.api.types import is_list_like

from tffair.console import counted
from tffair.errors import InputError, redacting
from tffair.searching.erasing import erase_people
from tffair.searching.stores.opening import TableSettings, open_store

SETTINGS = (TableSettings,)


@redacting
def erase(*, gallery: Any, identity: str | Sequence[str], table: str | None = None) -> int:
    """Returns the number of entries that the person had. `identity` may be a list of several."""
    identities = [str(each) for each in identity] if is_list_like(identity) else [str(identity)]
    with open_store(gallery, TableSettings(table)) as store:
        if store.about is None:
            raise InputError(f"Nobody is enrolled in {store.name}, so nothing was erased.")
        erased = erase_people(store, identities) if identities else 0
        print(f"Erased {counted(erased, 'face')}. There are now {store.count():,} in {store.name}.")
    return erased
