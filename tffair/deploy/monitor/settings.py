"""What `monitor` is told."""

import dataclasses

from tffair.data.readers.tabular.times import ORDERS
from tffair.deploy.monitor.times import UNITS
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class LogSettings(Settings):
    since: str | None = setting(None, "Leave out a log's attempts before this time, such as a repair's.")
    date_order: str | None = setting(
        None, "The order of day, month and year, if the log's dates do not settle it.", choices=ORDERS
    )


@dataclasses.dataclass(frozen=True)
class MonitorSettings(LogSettings):
    fmr: float | None = setting(
        None,
        "The target FMR to check each group against. Default: the model's first target.",
        above=0,
        below=1,
    )
    threshold: float | None = setting(None, "The threshold in service, if it is not the model's own.")
    period: str | None = setting(
        None,
        "The length of a period. Default: the longest, up to a month, that gives the log four periods.",
        choices=UNITS,
    )
    by: tuple[str, ...] | None = setting(
        None,
        "Columns, such as camera, whose values each get an FMR. Default: categorical, non-demographic ones.",
    )
    risk: float = setting(0.05, "The chance of a false alarm in twelve periods.", above=0, below=0.5)
    retry_seconds: float = setting(60, "An attempt so soon after the account's last is a retry.", above=0)
