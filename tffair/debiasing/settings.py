"""What `debias` is asked for."""

import dataclasses

from tffair.audit.inputs.splits import AcrossSettings
from tffair.audit.settings import (
    USUAL_FMR,
    AuditSettings,
    ConfidenceSettings,
    DocumentSettings,
    SearchSettings,
)
from tffair.data.splits import MAX_HELD_OUT
from tffair.errors import InputError
from tffair.matching.remedies.base import GROUP_USES
from tffair.matching.remedies.remedy import DEFAULT_PARTS, FITTED_PARTS, PARTS
from tffair.settings import setting

_USUAL_LIMIT = 1.25  # A choice. It is the four-fifths rule, turned into the higher rate over the lower.


@dataclasses.dataclass(frozen=True)
class DebiasSettings(DocumentSettings, SearchSettings, ConfidenceSettings, AcrossSettings):
    fmr: tuple[float, ...] = setting(
        (USUAL_FMR,),
        "The FMRs that no cluster or group may exceed. Each gets a threshold, and the first is served.",
        above=0,
        below=1,
    )
    max_ratio: float | None = setting(
        None,
        f"The highest acceptable ratio between groups' error rates. Default: {_USUAL_LIMIT}. If it is given, "
        "a remedy that evens out the FMRs is taken even if it does not lower the FNMR.",
        at_least=1,
    )
    group_use: str = setting(
        "inferred",
        "Whether the served system must ignore groups, may estimate them, or may be told each face's.",
        choices=GROUP_USES,
    )
    effort: str = setting(
        "scores",
        "With tune, also fine-tune the encoder, and keep it if that lowers the FNMR of held-out people.",
        choices=("scores", "tune"),
    )
    int8: bool = setting(
        False,
        "Also try the encoder in 8-bit integers, which is faster, and keep that if no group's or cluster's "
        "FNMR rises. Galleries must then be enrolled again.",
    )
    remedies: tuple[str, ...] = setting((), "Try only these parts, alone and together.", choices=FITTED_PARTS)
    nuisance: str | None = setting(
        None, "A column, such as pose, whose effect on a person's embedding is removed. Default: age."
    )
    group_by: tuple[str, ...] = setting(
        (), "The columns that make the groups, such as age:12, or race,gender for both. Default: group."
    )
    attributes: tuple[str, ...] = setting(
        (), "Up to three more columns to audit. They do not affect the choice of remedy."
    )
    test_share: float = setting(
        0.0,
        f"Without a split column: the share of the people, up to {MAX_HELD_OUT}, to hold out for the test. "
        "With none, the threshold is set on everyone, and the report is cross-validated.",
        at_least=0,
        below=1,
    )
    seed: int = setting(0, "The seed for splitting the people and dealing them into folds.", at_least=0)
    post_hoc: bool = setting(
        False, "With test people, also report FairCal and thresholds for known groups, as baselines."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fmr:
            raise InputError("--fmr is empty. Give a rate such as 0.001.")
        if self.int8 and self.effort == "tune":
            raise InputError("--int8 and --effort=tune each replace the encoder. Leave one out.")
        if self.nuisance and "nuisance" not in self.allowed_parts:
            raise InputError("--nuisance has no effect unless --remedies has nuisance.")
        for name in set(self.remedies) - self.allowed_parts:
            raise InputError(f"--remedies={name} needs --group_use={PARTS[name].GROUP_USE}.")

    @property
    def limit(self) -> float:
        """A group's rate counts as a gap past this multiple of the other groups'."""
        return self.max_ratio or _USUAL_LIMIT

    @property
    def for_audit(self) -> AuditSettings:
        shared = {flag: value for flag, value in self.as_flags().items() if flag not in ("fmr", "post_hoc")}
        return AuditSettings.from_flags({**shared, "weight": "people"})

    @property
    def allowed_parts(self) -> set[str]:
        uses = GROUP_USES[: GROUP_USES.index(self.group_use) + 1]
        return {name for name in self.remedies or DEFAULT_PARTS if PARTS[name].GROUP_USE in uses}
