"""What an audit is asked for."""

import dataclasses

from tffair.data.report_schema import BY_THE_USER, Threshold
from tffair.errors import InputError
from tffair.settings import Settings, setting

# The operating points that papers usually report.
USUAL_FMR = 0.001
_DEFAULT_FMR = (0.01, USUAL_FMR)
DEFAULT_FPIR = 0.01


@dataclasses.dataclass(frozen=True)
class SearchSettings(Settings):
    fpir: tuple[float, ...] = setting(
        (),
        "Target false positive identification rates of searches. Default: 0.01, unless you give thresholds.",
        above=0,
        below=1,
    )
    unenrolled_share: float = setting(
        0.5, "Without a role column: the share of people who are left out of the gallery.", above=0, below=1
    )
    gallery_seed: int = setting(0, "The seed that chooses who is left out of the gallery.", at_least=0)
    search_rank: int = setting(
        1, "A search succeeds if its mate is among so many candidates.", at_least=1, below=101
    )

    @property
    def mentions_searches(self) -> bool:
        return any(getattr(self, option.name) != option.default for option in SearchSettings.options())


@dataclasses.dataclass(frozen=True)
class ConfidenceSettings(Settings):
    confidence: float = setting(
        0.8, "The confidence that every group meets the target on new people.", at_least=0.5, below=1
    )


@dataclasses.dataclass(frozen=True)
class DocumentSettings(Settings):
    intended_use: str | None = setting(None, "Your statement of what the system is for, to head the report.")
    charts: str = setting("svg", "The format of the files in the folder charts.", choices=("svg", "pdf"))


@dataclasses.dataclass(frozen=True)
class AuditSettings(DocumentSettings, SearchSettings):
    fmr: tuple[float, ...] = setting(
        (),
        "Report the rates at the pooled threshold for each of these FMRs, which a single group may exceed. "
        "Without these or --threshold: the thresholds that one of our models serves, or else 0.01 and 0.001.",
        above=0,
        below=1,
    )
    threshold: tuple[float, ...] = setting((), "Thresholds to report rates at.")
    attributes: tuple[str, ...] = setting(
        (), "Up to three more columns, such as gender,age or age:12:40, to audit alone and in combination."
    )
    weight: str = setting(
        "pairs",
        "What counts equally in the rates, thresholds and rank-1: each pair of images, or each person.",
        choices=("pairs", "people"),
    )
    std_ddof: int = setting(
        1, "The accuracies' STD: 1 for the sample form, 0 for the population's.", at_least=0, below=2
    )
    post_hoc: bool | None = setting(
        None,
        "Also fit threshold shifts and FairCal on the val people, as baselines. Default: only with "
        "--faircal_clusters.",
    )
    faircal_clusters: int | None = setting(
        None, "FairCal's clusters. Default: one for 20 val people, from 2 to 100.", at_least=1
    )

    @property
    def fits_baselines(self) -> bool:
        return self.faircal_clusters is not None if self.post_hoc is None else self.post_hoc

    @property
    def by_people(self) -> bool:
        return self.weight == "people"

    @property
    def given_thresholds(self) -> list[Threshold]:
        return [Threshold(threshold=each, threshold_from=BY_THE_USER) for each in self.threshold]

    @property
    def targets(self) -> tuple[float, ...]:
        return self.fmr or (() if self.threshold else _DEFAULT_FMR)

    @property
    def search_targets(self) -> tuple[float, ...]:
        return self.fpir or (() if self.threshold else (DEFAULT_FPIR,))

    @property
    def first_target(self) -> float:
        return (self.fmr or _DEFAULT_FMR)[0]


@dataclasses.dataclass(frozen=True)
class GateSettings(Settings):
    max_ratio: float | None = setting(
        None,
        "Pass only if each group's FMR and FNMR are shown to be within this multiple of the other groups'.",
        at_least=1,
    )
    max_fmr: float | None = setting(
        None, "Pass only if each group's FMR at the first threshold is within this.", above=0, below=1
    )
    max_fnmr: float | None = setting(None, "Pass only if the overall FNMR is within this.", above=0, below=1)
    max_fpir: float | None = setting(None, "Pass only if each group's FPIR is within this.", above=0, below=1)
    max_fnir: float | None = setting(None, "Pass only if the overall FNIR is within this.", above=0, below=1)
    strict: bool = setting(
        False,
        "Exit with 3 only if a limit is significantly exceeded, and with 4 whenever the data cannot tell.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.strict and not self.has_limits:
            raise InputError("--strict needs a limit, such as --max_ratio=1.25.")

    @property
    def rate_limits(self) -> dict[str, float]:
        """By the rates' names."""
        limits = {"fmr": self.max_fmr, "fnmr": self.max_fnmr, "fpir": self.max_fpir, "fnir": self.max_fnir}
        return {rate: limit for rate, limit in limits.items() if limit is not None}

    @property
    def has_limits(self) -> bool:
        return self.max_ratio is not None or bool(self.rate_limits)


@dataclasses.dataclass(frozen=True)
class WorstPairSettings(Settings):
    worst_pairs: int = setting(
        0,
        "Write so many of the worst false matches, and of the false non-matches, to worst_pairs.csv.",
        at_least=0,
    )
