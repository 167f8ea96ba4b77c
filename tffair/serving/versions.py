"""Where exports go. In TF Serving's layout, each version is a folder that is named by an integer."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from tffair import formats, outputs, storage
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
    with storage.scratch(base) as partial:
        draft = Draft(partial)
        yield draft
        storage.remove(partial / CARD.with_name(storage.LEDGER))  # A version is never written again.
        while draft.path == partial:
            target = base / f"{prefix}{newest_version(base, prefix) + 1}"
            try:
                draft.path = partial.rename(target)
            except OSError:  # A folder with contents is never replaced, so another export may have won.
                if not target.exists():
                    raise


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
    out: Path,
    write: Callable[[Path, Path], ExportMetadata],
    write_card: Callable[[Path, ExportMetadata], None],
) -> tuple[Path, Path]:
    """Writes the file `out`, or the next version under the folder `out`. Returns the file and its card.

    `write` is given a path for the file, and one for a second file that decides on pairs, if it has one.
    """
    if out.suffix.lower() == ".onnx":
        card = out.with_suffix(".card.html")
        of_pairs = file_of_pairs(out)
        outputs.require_replaceable(card, of_pairs)
        with outputs.written(out) as partial, storage.scratch(out.parent) as second:
            write_card(card, write(partial, second))
            outputs.remove_if_ours(of_pairs)
            if second.exists():
                with outputs.written(of_pairs) as place:
                    second.rename(place)
        return out, card
    with next_version(storage.output_folder(out), "onnx-") as draft:
        file = draft.path / "model.onnx"
        draft.path.mkdir()
        metadata = write(file, file_of_pairs(file))
        storage.write_json(draft.path / METADATA, formats.EXPORT, metadata)
        write_card(draft.path / CARD, metadata)
    return draft.path / "model.onnx", draft.path / CARD


def file_of_pairs(onnx_file: Path) -> Path:
    return onnx_file.with_suffix(".verify.onnx")
