"""What `debias` is asked for."""

import dataclasses

from tffair.audit.inputs.splits import AcrossSettings
from tffair.audit.settings import USUAL_FMR, ConfidenceSettings, DocumentSettings, SearchSettings
from tffair.data.splits import MAX_HELD_OUT
from tffair.errors import InputError
from tffair.matching.remedies.base import GROUP_USES
from tffair.matching.remedies.remedy import DEFAULT_PARTS, FITTED_PARTS, PARTS
from tffair.settings import setting

_USUAL_LIMIT = 1.25


@dataclasses.dataclass(frozen=True)
class DebiasSettings(DocumentSettings, SearchSettings, ConfidenceSettings, AcrossSettings):
    fmr: tuple[float, ...] = setting(
        (USUAL_FMR,),
        "Hold every cluster's and group's FMR to these. Each gets a threshold, and the first decides.",
        above=0,
        below=1,
    )
    max_ratio: float | None = setting(
        None,
        "Also take a remedy that only brings the groups' FMRs within this ratio. The verdict's limit is "
        f"this, or else {_USUAL_LIMIT}.",
        at_least=1,
    )
    group_use: str = setting(
        "inferred",
        "The most that the served system may do with groups: nothing, estimate them internally, or be told "
        "them.",
        choices=GROUP_USES,
    )
    effort: str = setting(
        "scores",
        "With tune it also fine-tunes the encoder, and keeps the result if that wins on other people.",
        choices=("scores", "tune"),
    )
    int8: bool = setting(
        False,
        "Also try the encoder in 8-bit integers, which is faster, and keep that if no group's or cluster's "
        "FNMR rises. Galleries must then be enrolled again.",
    )
    remedies: tuple[str, ...] = setting((), "Try only these parts, alone and together.", choices=FITTED_PARTS)
    nuisance: str | None = setting(
        None, "A column that varies within people and should not matter. Default: age, if it is known."
    )
    group_by: tuple[str, ...] = setting(
        (), "The columns whose crossing makes the groups, such as race,gender or age:12. Default: group."
    )
    attributes: tuple[str, ...] = setting(
        (), "Up to three more columns to audit. They do not affect the choice."
    )
    test_share: float = setting(
        0.0,
        f"Without a split column: a share of the people, up to {MAX_HELD_OUT}, who only test. With none, "
        "everyone sets the threshold, and the report is cross-fitted.",
        at_least=0,
        below=1,
    )
    seed: int = setting(0, "Gives another division of the people, and other folds.", at_least=0)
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
    def allowed_parts(self) -> set[str]:
        uses = GROUP_USES[: GROUP_USES.index(self.group_use) + 1]
        return {name for name in self.remedies or DEFAULT_PARTS if PARTS[name].GROUP_USE in uses}
