"""The registry of methods. A new one needs a module and a line here."""

from collections.abc import Sequence

from tffair.errors import InputError
from tffair.methods import dal, gac, identity, margins, rlrbn
from tffair.methods.base import Method

METHODS: dict[str, type[Method]] = {
    "softmax": identity.Softmax,
    "nsoftmax": identity.NormalisedSoftmax,
    "cosface": identity.CosFace,
    "arcface": identity.ArcFace,
    "triplet": identity.Triplet,
    "gac": gac.Gac,
    "mrbn": margins.MRbn,
    "rlrbn": rlrbn.RlRbn,
    "dal": dal.Dal,
}
DEFAULT_HEAD = "cosface"


def complete(names: Sequence[str]) -> tuple[str, ...]:
    """Returns `names` in the registry's order, which starts with their one head."""
    heads = [name for name in METHODS if name in names and METHODS[name].IS_HEAD]
    if len(heads) > 1:
        raise InputError(
            f"--method names {' and '.join(heads)}, but a run has one identity loss. Choose one."
        )
    chosen = tuple(name for name in METHODS if name in (*names, *(heads or [DEFAULT_HEAD])))
    for name in chosen:
        if reason := METHODS[name].refuse([other for other in chosen if other != name]):
            raise InputError(f"--method={','.join(names)} cannot use {name}: {reason}.")
    return chosen
