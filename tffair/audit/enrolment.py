"""Failures to find or align a face, by group. Later audits never see those images."""

import numpy as np
import pandas as pd

from tffair.audit.inequality import gaps
from tffair.audit.sections import FailureRate, Failures
from tffair.audit.statistics import intervals
from tffair.audit.statistics.classes import Classes
from tffair.audit.statistics.counting import count_images
from tffair.audit.statistics.counts import ErrorCount
from tffair.data.index import Index


def count_failures(index: Index, failed: np.ndarray) -> Failures:
    def entry(count: ErrorCount) -> FailureRate:
        return FailureRate(
            images=count.pairs, failed=count.errors, rate=count.rate, rate_interval=intervals.wilson(count)
        )

    rows = np.arange(len(index))
    people = pd.factorize(index.table["identity"])[0] if index.names("identity") else rows
    overall, groups = count_images(people, Classes.of(index.table["group"]), rows, failed)
    entries = {name: entry(count) for name, count in groups.items()}
    for name, gap in gaps(groups, len(groups)).items() if len(groups) > 1 else ():
        entries[name]["gap"] = gap
    return {**entry(overall), "groups": entries}
