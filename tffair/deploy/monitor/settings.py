"""What `monitor` is told."""

import dataclasses

from tffair.data.readers.dates import ORDERS
from tffair.deploy.monitor.periods import UNITS
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class LogSettings(Settings):
    since: str | None = setting(
        None, "Leave out a log's attempts before this time, such as that of a repair."
    )
    date_order: str | None = setting(
        None, "The order of day, month and year, if the log's dates do not settle it.", choices=ORDERS
    )


@dataclasses.dataclass(frozen=True)
class MonitorSettings(LogSettings):
    fmr: float | None = setting(
        None, "The FMR that was promised. Default: that of the model's first threshold.", above=0, below=1
    )
    threshold: float | None = setting(None, "The threshold in service, if it is not the model's own.")
    period: str | None = setting(
        None,
        "The length of a period. Default: the longest, up to a month, of which there are four.",
        choices=UNITS,
    )
    by: tuple[str, ...] | None = setting(
        None,
        "The columns to watch, such as camera. Default: all but measurements and those that describe people.",
    )
    risk: float = setting(0.05, "The chance of a false alarm in twelve periods.", above=0, below=0.5)
    retry_seconds: float = setting(60, "An attempt so soon after the account's last one is a retry.", above=0)
