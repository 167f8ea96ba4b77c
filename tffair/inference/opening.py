"""Opens what `--model` names: any run, export or foreign model."""

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tffair import formats, storage
from tffair.data.report_schema import Report
from tffair.discovery import load_plugins
from tffair.errors import InputError
from tffair.images.faces import FaceSettings
from tffair.inference.debias_runs import DebiasRun, reading_of
from tffair.inference.encoders import Graph, RuntimeEncoder
from tffair.inference.face_model import FaceModel
from tffair.inference.feeding import MIDDLE_GREY
from tffair.inference.foreign import ForeignEncoder, is_onnx, open_graph
from tffair.inference.metadata import (
    DISCOUNT,
    METADATA,
    ExportMetadata,
    is_audit_of,
    newest_version,
    thresholds_of,
)
from tffair.inference.named_models import PUBLISHED, find_named
from tffair.inference.objections import conditions_above
from tffair.inference.onnx_models import OnnxExport, OnnxGraph, description_of
from tffair.inference.saved_models import SavedModelExport
from tffair.inference.settings import ForeignSettings, ModelSettings
from tffair.matching.discounted import Discounted
from tffair.matching.metrics import COSINE, Metric
from tffair.runtime import RuntimeSettings, open_session
from tffair.settings import in_json_types, options_of, refuse_flags

RunExporter = Callable[[Path, str | None], FaceModel]
_INSIGHTFACES_PACKS = "~/.insightface/models"


def open_model(
    source: Any, settings: ModelSettings = ModelSettings(), export_run: RunExporter | None = None
) -> FaceModel:
    """A trained encoder is always run from its export, so that what is measured is what would be served.

    `export_run` makes that export where a run has none with the mirror fusion that is asked for.
    """
    model = open_among_others(source, settings, export_run)
    require_obeyed([model], settings.changed())
    return model


def require_obeyed(models: Sequence[FaceModel], given: Mapping[str, Any]) -> None:
    """Refuses a flag on how to feed a model, if it has no effect on any of the `models`."""
    values = in_json_types(given)
    ignored = [
        flag
        for flag in values.keys() & options_of([ForeignSettings]).keys()
        if all(model.input_flags.get(flag) != values[flag] for model in models)
    ]
    refuse_flags(given, ignored, "to this model, which fixes that part of its input")


def open_among_others(
    source: Any, settings: ModelSettings, export_run: RunExporter | None = None
) -> FaceModel:
    """Like `open_model`, but the flags that describe a foreign model's input may be meant for another."""
    if not isinstance(source, str | os.PathLike):
        return of_foreign_graph(open_graph(source, settings, settings), settings)
    if settings.plugins:
        load_plugins(settings.plugins)
    named = find_named(source)
    if named is not None:
        model = _of_path(named.file, named.settings(settings), export_run)
        model.name = re.sub("^hf:/+", "hf://", os.fspath(source))
        model.reading = None if named.detector is None else FaceSettings(detector=str(named.detector))
        return model
    path = _existing(source)
    model = _of_path(path, settings, export_run)
    model.reading = reading_of(path)
    return model


def _of_path(path: Path, settings: ModelSettings, export_run: RunExporter | None) -> FaceModel:
    if DebiasRun.is_at(path):
        return _as_asked(DebiasRun(path, settings).model, settings)
    # Other libraries save a config.json beside their models too.
    if (path / "config.json").is_file() and not (path / "saved_model.pb").exists():
        return _as_asked(_trained_run(path, settings.mirror, export_run), settings)
    version = newest_version(path)
    if version:
        path /= str(version)
    if (path / METADATA).is_file():
        if not (path / "model.onnx").is_file():
            return _as_asked(of_saved_export(SavedModelExport(path)), settings)
        path /= "model.onnx"
    if not is_onnx(path):
        return of_foreign_graph(open_graph(path, settings, settings), settings)

    session = open_session(path, settings)
    metadata = description_of(session, path)
    if metadata is None:
        return of_foreign_graph(OnnxGraph(path, session, settings.output_name, settings), settings)
    return _as_asked(of_onnx_export(path, metadata, session, settings), settings)


def _existing(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    if path.exists():
        return path
    neighbours = [entry.name for entry in path.parent.glob("*")]
    close = difflib.get_close_matches(path.name, neighbours, n=1)
    if (pack := Path(_INSIGHTFACES_PACKS).expanduser() / path.name).is_dir():
        advice = f"Did you mean insightface's pack {pack}?"
    elif close:
        advice = f"Did you mean {path.with_name(close[0])}?"
    else:
        advice = f"Give a run, an export, an encoder's file or folder, or the name {' or '.join(PUBLISHED)}."
    raise InputError(f"--model={path} does not exist. {advice}")


def of_foreign_graph(graph: Graph, settings: ModelSettings) -> FaceModel:
    encoder = ForeignEncoder(graph, settings, settings.mirror or "none")
    encoder.check()
    return FaceModel(
        graph.name,
        settings.named_metric or COSINE,
        encoder.facts,
        open_encoder=lambda: encoder,
        contents=graph.contents,
        input_flags=encoder.input_flags,
        knows_metric=settings.named_metric is not None,
    )


def of_saved_export(export: SavedModelExport) -> FaceModel:
    name = str(export.folder)
    metadata = export.metadata
    model = FaceModel.described_by(metadata, name, lambda: export, export.of_vectors, export.contents)
    if not export.holds_remedy:
        model.optional_groups = metadata.get("groups", [])
    return model


def of_onnx_export(file: Path, metadata: ExportMetadata, session: Any, runtime: RuntimeSettings) -> FaceModel:
    export = OnnxExport(file, metadata, session)
    encoder: RuntimeEncoder = export
    if export.size is not None and not export.holds_remedy:
        # A trained encoder runs as any other ONNX file does. Its mirror fusion is in its graph already.
        feeding = ForeignSettings(input_mean=(MIDDLE_GREY,), input_std=(MIDDLE_GREY,), input_size=export.size)
        encoder = ForeignEncoder(OnnxGraph(file, session, "embedding", runtime), feeding, "none")
    return FaceModel.described_by(metadata, str(file), lambda: encoder, export.of_vectors, lambda: [file])


def _trained_run(path: Path, mirror: str | None, export_run: RunExporter | None) -> FaceModel:
    """Its own export with its thresholds, or one that is made for now with another `mirror` fusion."""
    config = storage.read_json(path / "config.json", formats.RUN)
    report: Report | None = None
    if (path / "report.json").exists():
        report = storage.read_json(path / "report.json", formats.REPORT)
    own_mirror = config["settings"]["mirror"]
    if (path / "encoder").exists() and mirror in (None, own_mirror):
        model = of_saved_export(SavedModelExport(path / "encoder"))
        if report is not None:
            _require_audit_of(model, report, path)
            model.thresholds = thresholds_of(report) if is_audit_of(report, own_mirror) else ()
            model.metric = _metric_of(path, report, model.metric)
    elif export_run is not None:
        model = export_run(path, mirror)
    else:
        raise InputError(f"The run {path} has no exported encoder. Repeat its train command to write one.")
    model.name = str(path)
    model.known_people = config["label_maps"]["identity"]
    if report is not None:
        model.objections = report.get("do_not_deploy", ())
        if report.get("conditions"):
            target = report["operating_points"][0]["target_fmr"]
            model.missed_conditions = conditions_above(report["conditions"], target)
    return model


def _require_audit_of(model: FaceModel, report: Report, run: Path) -> None:
    """A report of the first release has no digest."""
    if report.get("about", {}).get("model_sha256") not in (None, model.sha256):
        raise InputError(
            f"In {run}, the encoder is not the one that report.json set thresholds for: its digest differs. "
            "Restore both from a copy."
        )


def _metric_of(run: Path, report: Report, plain: Metric) -> Metric:
    """With the discount that its report was made with, if any."""
    expected = report.get("about", {}).get("discount_sha256")
    if expected is None:
        return plain
    file = run / DISCOUNT
    if not file.is_file() or storage.digest([file]) != expected:
        raise InputError(f"{file} is missing, or is not the one that was audited. Restore it from a copy.")
    return Discounted.of_bytes(plain, file.read_bytes())


def _as_asked(model: FaceModel, settings: ModelSettings) -> FaceModel:
    """One of our own models has its metric and its mirror fusion, and a flag may only confirm them."""
    named = settings.named_metric
    mirror = model.facts.get("mirror", "none")
    if model.stage == "remedy":
        own = {"metric": model.metadata["remedy"]["metric"], "mirror": mirror}
        asked = {"metric": named and named.name, "mirror": settings.mirror}
        for flag, value in own.items():
            if asked[flag] not in (None, value):
                raise InputError(
                    f"{model.name} was fitted with --{flag}={value}, and works with no other. Leave it out."
                )
    elif named not in (None, model.metric.plain):
        raise InputError(
            f"{model.name} is one of tffair's own models, and is scored by {model.metric.name}. With several "
            "models, --metric takes one for each."
        )
    elif settings.mirror not in (None, mirror):
        raise InputError(
            f"{model.name} was exported with --mirror={mirror}, which is in its graph. "
            f"For --mirror={settings.mirror}, give --model the run folder."
        )
    return model
