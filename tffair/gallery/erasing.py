"""Removes people from a store, under every spelling of their names."""

from collections.abc import Sequence

from tffair.data.spelling import as_seen
from tffair.errors import InputError
from tffair.gallery.stores.base import Store, loose_spelling
from tffair.notes import Note, say_notes


def erase_people(store: Store, identities: Sequence[str]) -> int:
    """Returns the number of their entries. If one of them is not enrolled, nobody is erased."""
    if store.about is None:
        raise InputError(f"Nobody is enrolled in {store.name}, so nothing was erased.")
    if not identities:
        return 0
    wanted = {as_seen(name): name for name in identities}
    loosely_wanted = set(map(loose_spelling, wanted))
    alike = {
        name: as_seen(name) for name in store.names_like(wanted) if loose_spelling(name) in loosely_wanted
    }
    spellings = [name for name, person in alike.items() if person in wanted]
    others = [name for name, person in alike.items() if person not in wanted]

    found = set(alike.values())
    absent = [name for person, name in wanted.items() if person not in found]
    if absent:
        hint = f" Names must match exactly, and it has {others[0]!r}." if others else ""
        if not others and store.is_worth_purging():  # This may repeat a command that failed halfway.
            store.purge()
            hint = " Any bytes that an earlier erasure had left are now cleared."
        raise InputError(f"{store.name} has nobody named {absent[0]!r}, so nothing was erased.{hint}")
    erased = store.delete(spellings)
    store.purge()
    if others:
        text = f"{others[0]!r} is still enrolled. If that is the same person, erase that name too."
        say_notes([Note("similar_identities", text)])
    return erased
