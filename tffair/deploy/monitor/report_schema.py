"""What the monitor's report.json holds, and the look-ups that its summary, page and metrics share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

WHOLE_LOG = ""  # In the place of a period's name.


class Slice(NamedTuple):
    """The attempts of a `group` whose `column` has a `value`. An empty text restricts nothing."""

    group: str = ""
    column: str = ""
    value: str = ""

    def describe(self) -> str:
        who = self.group or "all accounts"
        return f"{who} at {self.column} {self.value}" if self.column else who

    def during(self, period: str) -> "SlicePeriod":
        return SlicePeriod(period=period, group=self.group, column=self.column, value=self.value)

    def is_level_of(self, column: str) -> bool:
        """Whether it is one whole value of the `column`, or without a column one whole group."""
        return self.column == column and bool(self.group) != bool(column)


class SlicePeriod(TypedDict):
    period: str
    group: str
    column: str
    value: str


class SliceRates(SlicePeriod, total=False):
    """A row of rates.csv, with 95% intervals. The FMR needs two accounts, and retries need times of day."""

    attempts: int
    refusal_rate: float
    retry_rate: float
    accounts: int
    pairs: int
    false_matches: int
    fmr: float
    fmr_low: float
    fmr_high: float
    finding: str
    refusal_rate_low: float
    refusal_rate_high: float
    retry_rate_low: float
    retry_rate_high: float


class Alarm(SlicePeriod):
    """A slice's latest finding, over the periods from `start` to `period`. Its first was in `first_seen`."""

    kind: str
    start: str
    first_seen: str
    fmr: float
    interval: list[float]


class Drift(SlicePeriod):
    """A change in the faces that raises no alarm. `drift.py` has the kinds, and what their `size` is."""

    kind: str
    size: float
    interval: list[float]


class Disparity(SlicePeriod):
    """A group or a column's value whose `measure`, such as refusal_rate, is significantly above the rest."""

    measure: str


class Unidentified(TypedDict):
    """The attempts without an account. Those of the `placeholders` are among them.

    Attributes:
        compared: Those that have a usable face, or a sample of them.
        of_accounts: Those of the `compared` that look like an account, and are counted as its own.
        people: The estimated number of identities among the rest.
        most_of_one: The most attempts that look like one person, with an account or without.
    """

    attempts: int
    placeholders: list[str]
    compared: int
    of_accounts: int
    people: int
    most_of_one: int


class Monitoring(TypedDict):
    """The groups are clusters if the log names none. `rises` are findings that raise no alarm.

    Attributes:
        newest_period: The last that is not sparse.
        measured_period: The last that is not sparse in usable faces, and so has the newest FMRs.
        refit_flags: After an alarm or a drift, the further flags with which debias fits a run to the log.
        whole_log: The refusals and retries of all periods together.
    """

    model: str
    promised_fmr: float
    threshold: float
    proposed_threshold: float | None
    risk: float
    retry_seconds: float
    unit: str
    periods: list[str]
    newest_period: str
    measured_period: str
    attempts: int
    accounts: int
    without_account: Unidentified
    wrong_times: int
    has_groups: bool
    alarms: list[Alarm]
    rises: list[Alarm]
    drifts: list[Drift]
    refit_flags: list[str] | None
    rates: list[SliceRates]
    whole_log: list[SliceRates]
    disparities: list[Disparity]
    refusals: dict[str, int]
    duplicates: list[dict[str, Any]]
    notes: list[str]
    note_codes: list[str]


def slice_of(place: SlicePeriod) -> Slice:
    return Slice(place["group"], place["column"], place["value"])


def rates_in(report: Monitoring, period: str) -> list[SliceRates]:
    """All accounts come first."""
    return [each for each in (*report["rates"], *report["whole_log"]) if each["period"] == period]


def still_current(report: Monitoring, findings: Sequence[Alarm]) -> list[Alarm]:
    """Those of the period with the newest FMRs, or of a sparse one after it."""
    periods = report["periods"]
    current = periods[periods.index(report["measured_period"]) :]
    return [each for each in findings if each["period"] in current]


def is_disparity(report: Monitoring, rates: SliceRates, measure: str) -> bool:
    return Disparity(**slice_of(rates).during(rates["period"]), measure=measure) in report["disparities"]
