"""The newest format of each kind of stored file.

Raise a kind's number when an older release would misread it or a reader must tell the two apart. Its reader
then has to open every earlier format too, and tests/released needs an example of each that was released.
"""

from pathlib import Path
from typing import NamedTuple

from tffair.errors import InputError


class Format(NamedTuple):
    kind: str
    number: int

    def check(self, stored: object, path: Path | str) -> None:
        """Refuses a file whose `stored` number is missing, or newer than this release knows."""
        if not isinstance(stored, int):
            raise InputError(f"{path} has no format number, so tffair did not write it.")
        if stored > self.number:
            raise InputError(
                f"{path} has format {stored}, and this tffair reads {self.kind} up to format {self.number}. "
                "Upgrade tffair."
            )


RUN = Format("runs", 2)  # config.json, and the checkpoints. 2 adds the architecture and the best epoch.
HISTORY = Format("histories", 1)
REPORT = Format("reports", 1)
PAGE = Format("pages", 1)
POLICY = Format("policies", 3)  # 2 adds the table of actions, and 3 the gains that decide on fixed margins.
ROLLOUTS = Format("records of a search", 1)
TRANSITIONS = Format("transitions", 1)
# 2 is for those that do anything but map images to unit embeddings. 3 adds what they refuse, and 4
# what covered and degraded faces need.
EXPORT = Format("exports", 4)
EMBEDDINGS = Format("embeddings", 3)  # 2 adds the metric, and 3 has probe and gallery vectors.
# debias.json, which also speaks for remedy.npz. 2 adds the files' digest, and 3 a shift's stretches. 4 has
# centroids in the parts local and cohort, and the part condition.
DEBIAS = Format("debias runs", 4)
SWEEP = Format("sweeps", 1)
SWEEP_SUMMARY = Format("sweep summaries", 1)
SERVER = Format("server exports", 1)  # server.json. The model beside it has its own format.
# In 2, a folder has keys and overwrites its erased rows, and enrolments in PostgreSQL wait for a vacuum.
GALLERY = Format("galleries", 2)
MONITORING = Format("monitors' reports", 1)
PREPARED = Format("prepared folders", 1)
