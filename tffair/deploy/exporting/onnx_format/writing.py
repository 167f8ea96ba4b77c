"""Writes a run as an ONNX file with a model card: the file that is named, or the next version in a folder."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from tffair import formats, outputs, storage
from tffair.deploy.exporting.formats import Exported, ExportRequest
from tffair.deploy.exporting.onnx_format.remedy_graph import COMPANIONS, write_remedy
from tffair.deploy.exporting.remedied import RemedyToExport
from tffair.deploy.exporting.versions import next_version
from tffair.inference.metadata import CARD, METADATA, ExportMetadata

# It is given a path for the file, and one for each of the `COMPANIONS` that it may write.
WriteFiles = Callable[[Path, Mapping[str, Path]], ExportMetadata]
WriteCard = Callable[[Path, ExportMetadata], None]


def write_remedied(request: ExportRequest) -> Exported:
    remedy = RemedyToExport.of(request, "onnx")
    return place(request.out, functools.partial(write_remedy, remedy), remedy.write_card)


def place(out: Path, write_files: WriteFiles, write_card: WriteCard) -> Exported:
    if out.suffix.lower() == ".onnx":
        file = out
        card = out.with_suffix(".card.html")
        outputs.require_replaceable(card, *_beside(file).values())
        with outputs.written(file) as partial, storage.scratch(file.parent) as folder:
            folder.mkdir()
            drafts = _beside(folder / file.name)
            write_card(card, write_files(partial, drafts))
            for kind, target in _beside(file).items():
                outputs.remove_if_ours(target)
                if drafts[kind].exists():
                    with outputs.written(target) as replaced:
                        drafts[kind].rename(replaced)
    else:
        with next_version(storage.output_folder(out), "onnx-") as draft:
            draft.path.mkdir()
            metadata = write_files(draft.path / "model.onnx", _beside(draft.path / "model.onnx"))
            storage.write_json(draft.path / METADATA, formats.EXPORT, metadata)
            write_card(draft.path / CARD, metadata)
        file = draft.path / "model.onnx"
        card = draft.path / CARD
    companions = {COMPANIONS[kind]: each for kind, each in _beside(file).items() if each.exists()}
    return Exported(file, card, companions)


def _beside(file: Path) -> dict[str, Path]:
    return {kind: file.with_suffix(f".{kind}.onnx") for kind in COMPANIONS}
