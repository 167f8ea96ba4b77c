"""Remove a person from a gallery in FAISS or in PostgreSQL."""

from collections.abc import Sequence
from typing import Any

from pandas.api.types import is_list_like

from tffair.calls import public
from tffair.console import counted, show
from tffair.gallery.enrolment import erase_people
from tffair.gallery.stores.registry import TableSettings, open_store

SETTINGS = (TableSettings,)


@public
def erase(
    *, gallery: Any, identity: str | Sequence[str], table: str | None = None, verbose: bool = False
) -> int:
    """Returns the number of entries that the person had. `identity` may be a list of several."""
    identities = [str(each) for each in identity] if is_list_like(identity) else [str(identity)]
    with open_store(gallery, TableSettings(table)) as store:
        erased = erase_people(store, identities)
        show(f"Erased {counted(erased, 'face')}. There are now {store.count():,} in {store.name}.")
    return erased
