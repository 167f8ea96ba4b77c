"""Where exports go. In TF Serving's layout, each version is a folder that is named by an integer."""

import contextlib
import dataclasses
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from tffair import formats, storage
from tffair.audit.reporting.page import PAGE_MARK
from tffair.errors import InputError
from tffair.serving.metadata import CARD, METADATA, ExportMetadata


def newest_version(base: Path, prefix: str = "") -> int:
    """The highest version under `base`, or 0."""
    numbers = (path.name.removeprefix(prefix) for path in base.glob(f"{prefix}*"))
    return max(map(int, filter(str.isdecimal, numbers)), default=0)


@dataclasses.dataclass
class Draft:
    path: Path


@contextlib.contextmanager
def next_version(base: Path, prefix: str = "") -> Iterator[Draft]:
    """Yields a path that the server ignores. On success, it moves to the next free number.

    The server also ignores a number with a `prefix`.
    """
    if (base / "saved_model.pb").exists():
        raise InputError(f"--out={base} is itself a SavedModel. Name the folder that holds the versions.")
    draft = Draft(partial := base / (storage.PARTIAL_PREFIX + uuid.uuid4().hex))
    try:
        yield draft
        while draft.path == partial:
            target = base / f"{prefix}{newest_version(base, prefix) + 1}"
            try:
                draft.path = partial.rename(target)
            except OSError:  # A folder with contents is never replaced, so another export may have won.
                if not target.exists():
                    raise
    finally:
        storage.remove(partial)


def goes_as_onnx(kind: str | None, out: Path, by_default: bool = False) -> bool:
    """Settles `--format` with `--out`."""
    if out.suffix.lower() != ".onnx":
        return kind == "onnx" if kind else by_default
    if kind not in (None, "onnx"):
        raise InputError(f"--out={out} names an ONNX file, so it needs --format=onnx.")
    if out.exists():
        raise InputError(f"--out={out} exists. Choose another.")
    return True


def place_onnx(
    out: Path, write: Callable[[Path], ExportMetadata], write_card: Callable[[Path, ExportMetadata], None]
) -> tuple[Path, Path]:
    """Writes the file `out`, or the next version under the folder `out`. Returns the file and its card."""
    if out.suffix.lower() == ".onnx":
        storage.require_replaceable(card := out.with_suffix(".card.html"), PAGE_MARK)
        with storage.staged(out) as partial:
            write_card(card, write(partial))
        return out, card
    with next_version(storage.output_folder(out), "onnx-") as draft:
        draft.path.mkdir(parents=True)
        storage.write_json(
            draft.path / METADATA, formats.EXPORT, metadata := write(draft.path / "model.onnx")
        )
        write_card(draft.path / CARD, metadata)
    return draft.path / "model.onnx", draft.path / CARD
