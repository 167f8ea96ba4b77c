"""Raises no alarm on the guess that an account is a placeholder. It asks.

One person whose photographs differ much looks like several impostors who match each other.
"""

from tffair.deploy.monitor.log import Log
from tffair.deploy.monitor.report import Promise, monitor_log
from tffair.deploy.monitor.report_schema import Monitoring, slice_of
from tffair.deploy.monitor.settings import MonitorSettings
from tffair.errors import InputError
from tffair.inference.face_model import FaceModel
from tffair.notes import Note, code_of


def judge_log(
    log: Log, model: FaceModel, target: Promise, settings: MonitorSettings, knows_placeholders: bool
) -> Monitoring:
    """It asks before it raises an alarm that rests on the guess that an account is a placeholder.

    One person whose photographs differ much looks like several impostors who match each other. With
    `knows_placeholders`, the user has named them all. An alarm that needs no guess is raised at once.
    """
    report = monitor_log(log, model, target, settings, finds_placeholders=not knows_placeholders)
    guessed = report["without_account"]["placeholders"]
    if not (guessed and report["alarms"]):
        return report
    as_logged = monitor_log(log, model, target, settings, finds_placeholders=False)
    if set(map(slice_of, report["alarms"])) <= set(map(slice_of, as_logged["alarms"])):
        return as_logged
    question = Note(
        "possible_placeholders",
        f"The attempts of {', '.join(map(repr, guessed))} look like several people's. If they are, their FMR "
        "is above the target. Look at those faces. Name each account that stands for unknown people, as in "
        f"--missing={guessed[0]}. If each is one person, add --missing= with nothing after it.",
    )
    if not as_logged["alarms"]:
        raise InputError(question)
    as_logged["notes"].append(question)
    as_logged["note_codes"].append(code_of(question))
    return as_logged
