"""What every format takes from a debias run."""

import dataclasses
from pathlib import Path

import numpy as np

from tffair.audit.pages.page import write_page
from tffair.audit.publishing import remove_paths
from tffair.data.report_schema import Report
from tffair.deploy.exporting.formats import ExportRequest
from tffair.inference.debias_runs import DebiasRun
from tffair.inference.metadata import ExportMetadata, without_names
from tffair.notes import Note, say_notes

_FORMATS_OF_ENCODERS = {".onnx": "onnx", "": "savedmodel"}


@dataclasses.dataclass(frozen=True)
class RemedyToExport:
    name: str
    format: str
    run: DebiasRun
    metadata: ExportMetadata
    report: Report

    @classmethod
    def of(cls, request: ExportRequest, format: str) -> "RemedyToExport":
        """The encoder goes inside only if it has this `format` itself."""
        run = DebiasRun(request.run)
        report = run.read_report()
        remove_paths(report)
        own_format = None if run.encoder_path is None else _FORMATS_OF_ENCODERS.get(run.encoder_path.suffix)
        metadata = run.metadata.copy()
        metadata["trained_on"] = without_names(metadata["trained_on"])
        metadata["threshold"] = metadata["thresholds"][0]["threshold"]
        metadata["model_sha256"] = report["about"]["model_sha256"]
        metadata["remedy"] = {
            **metadata["remedy"],
            "takes": "images" if format == own_format else "embeddings",
        }
        if run.model.needed_groups:
            metadata["takes_unknown_groups"] = True
        if format == own_format and run.model.encoder.size is not None:
            metadata["height"], metadata["width"] = run.model.encoder.size
        if run.encoder_path is not None and format != own_format:
            advice = f" With --format={own_format} it holds the encoder too." if own_format else ""
            text = f"This export takes the encoder's embeddings.{advice}"
            say_notes([Note("export_without_encoder", text)])
        return cls(request.name, format, run, metadata, report)

    @property
    def holds_encoder(self) -> bool:
        return self.metadata["remedy"]["takes"] == "images"

    @property
    def obstacle_to_insightface(self) -> str | None:
        """Why insightface cannot use this export. It takes one embedding a face, and compares cosines."""
        if not self.holds_encoder or self.format != "onnx":
            return "it needs the encoder as an ONNX file"
        remedy = self.run.remedy
        faces = remedy.faces(self.run.sample_embeddings(), remedy.one_hot(np.zeros(2, int)))
        if faces.is_distance:
            return "it scores by the cosine, and this encoder is scored by distance"
        changes_scores = any(each is not None for each in (faces.weight, faces.offset, faces.shared))
        if remedy.group_use == "known" or changes_scores:
            return (
                "it scores by the cosine, and this remedy also shifts each face's scores. A run with "
                "--remedies=centre,whiten does not, but may equalise the FMRs less"
            )
        return None

    def write_card(self, file: Path, metadata: ExportMetadata, served: str = "") -> None:
        """`served` is what a server takes: "photographs" or "crops"."""
        write_page(
            file,
            "remedy_card.html",
            title=f"Model card: {self.name}",
            model=metadata,
            report=self.report,
            is_onnx=self.format == "onnx",
            served=served,
            obstacle=self.obstacle_to_insightface,
        )
