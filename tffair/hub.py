"""Files from the Hugging Face Hub, which are downloaded once and then kept in the cache."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tffair import storage
from tffair.console import is_printing
from tffair.errors import InputError

# The Hub's client would report on the environment, and its Xet transfers keep logs in the user's home.
_SWITCHES = ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET")


class HubFile(NamedTuple):
    """One with a `sha256` is checked against that, and is fetched without the user's token."""

    repository: str
    name: str
    revision: str | None = None
    sha256: str | None = None

    def download(self, target: Path, advice: str) -> None:
        """`advice` says what to do if that fails."""
        import huggingface_hub  # It is needed once, and is slow to import.

        token = None if self.sha256 is None else False
        with storage.scratch(target.parent) as folder, _privately():
            try:
                downloaded = huggingface_hub.hf_hub_download(
                    self.repository,
                    self.name,
                    revision=self.revision,
                    local_dir=folder,
                    cache_dir=folder,
                    token=token,
                )
            except Exception as error:  # They come from its HTTP library, which differs between versions.
                raise InputError(
                    f"{self.name} could not be downloaded from {self.repository} on the Hugging Face Hub "
                    f"({_cause(error)}). {advice}"
                ) from None
            file = Path(downloaded)
            if self.sha256 not in (None, storage.digest([file])):
                raise InputError(f"The downloaded {self.name} does not have the expected digest. {advice}")
            file.replace(target)


def _cause(error: BaseException) -> str:
    """The client's own messages are long, and may hold a signed address."""
    for each in (error, error.__cause__):
        if (status := getattr(getattr(each, "response", None), "status_code", None)) is not None:
            return f"it answered with the status {status}"
    return type(error).__name__


@contextlib.contextmanager
def _privately() -> Iterator[None]:
    """The client reads its variables once, and the user's program may have imported it before us."""
    from huggingface_hub import constants, utils

    before = {name: getattr(constants, name, False) for name in _SWITCHES}
    had_bars = not utils.are_progress_bars_disabled()
    vars(constants).update(dict.fromkeys(_SWITCHES, True))
    hides_bars = had_bars and not is_printing()
    if hides_bars:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        vars(constants).update(before)
        if hides_bars:
            utils.enable_progress_bars()
