"""What an audit is asked for."""

import dataclasses

from tffair.settings import Settings, setting

_DEFAULT_FMR = (0.01, 0.001)


@dataclasses.dataclass(frozen=True)
class AuditSettings(Settings):
    fmr: tuple[float, ...] = setting(
        (), "Target false match rates. Without these or thresholds: 0.01 and 0.001.", above=0, below=1
    )
    threshold: tuple[float, ...] = setting((), "Thresholds to report rates at.")
    attributes: tuple[str, ...] = setting(
        (), "Up to three more columns, such as gender,age or age:12:40, to audit alone and crossed."
    )
    weight: str = setting(
        "pairs",
        "What counts equally in the rates, thresholds and rank-1: each pair of images, or each person.",
        choices=("pairs", "people"),
    )
    std_ddof: int = setting(
        1, "The accuracies' STD: 1 for the sample form, 0 for the population's.", at_least=0, below=2
    )
    post_hoc: bool = setting(True, "Fit threshold shifts and FairCal on the val people, if there are any.")
    faircal_clusters: int | None = setting(
        None, "FairCal's clusters. Default: one for 20 val people, from 2 to 100.", at_least=1
    )

    @property
    def by_people(self) -> bool:
        return self.weight == "people"

    @property
    def targets(self) -> tuple[float, ...]:
        return self.fmr or (() if self.threshold else _DEFAULT_FMR)

    @property
    def first_target(self) -> float:
        return (self.fmr or _DEFAULT_FMR)[0]


@dataclasses.dataclass(frozen=True)
class GateSettings(Settings):
    max_ratio: float | None = setting(
        None,
        "End with status 3 if any audited group's FMR or FNMR exceeds this multiple of the rate within "
        "groups.",
        at_least=1,
    )
