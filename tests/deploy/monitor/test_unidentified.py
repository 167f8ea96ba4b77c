import numpy as np
import pandas as pd
import pytest

import tffair
from tffair.deploy.monitor import unidentified, wording
from tffair.deploy.monitor.single_identity import AttemptVectors, fit_limits
from tffair.errors import InputError
from tffair.matching.metrics import COSINE

WIDTH = 24


def at_the_back_door(stream, name, faces, every="3h"):
    table, vectors = stream
    times = pd.date_range("2026-06-01", periods=len(faces), freq=every).astype(str)
    more = pd.DataFrame({"identity": name, "group": "", "time": times, "camera": "back"})
    return {"data": pd.concat([table.drop(columns="path"), more]), "embeddings": np.vstack([vectors, faces])}


@pytest.fixture
def impostors(planted):
    """Forty people at a door that makes faces alike."""
    return planted(people=40, images=1, seed=9, alike=0)[1] + 0.95 * np.resize([1, -1], WIDTH)


@pytest.mark.parametrize("name", ["", "Unknown", "porte 3", "4711"])
@pytest.mark.parametrize("every", ["3h", "30s"])
def test_impostors_under_one_name_raise_the_alarm(run, stream, impostors, name, every):
    log = at_the_back_door(stream, name, impostors, every)
    if name:
        with pytest.raises(InputError, match=f"--missing={name}"):
            tffair.monitor(model=run, **log)
    report = tffair.monitor(model=run, **log, missing=name)
    assert (report["alarms"][0]["value"], report["alarms"][0]["period"]) == ("back", "2026-06")
    assert (report["accounts"], report["without_account"]["attempts"]) == (120, 40)
    assert not any(unidentified.LIKELY_PERSON in str(each) for each in report["duplicates"])


def test_an_account_that_is_said_to_be_one_person_is_one(run, stream, impostors):
    report = tffair.monitor(model=run, **at_the_back_door(stream, "porte 3", impostors), missing=())
    assert (report["accounts"], report["alarms"]) == (121, [])


def test_a_question_does_not_hold_up_an_alarm_that_needs_no_answer(run, stream, planted, impostors):
    log = at_the_back_door(stream, "porte 3", impostors)
    names = [f"visitor {n}" for n in range(40)]
    side = pd.DataFrame({"identity": names, "group": "", "time": "2026-06-02", "camera": "side"})
    alike = planted(people=40, images=1, seed=10, alike=0)[1] + 0.95 * np.resize([1, 1, -1, -1], WIDTH)
    report = tffair.monitor(
        model=run, data=pd.concat([log["data"], side]), embeddings=np.vstack([log["embeddings"], alike])
    )
    assert {each["value"] for each in report["alarms"]} & {"side", "back"} == {"side"}
    assert "possible_placeholders" in report["note_codes"]


def test_faces_that_all_match_are_told_from_one_person_by_how_they_differ(rng):
    """People differ along the first half of the dimensions, and photographs along the second."""
    of_people = np.repeat([1, 0.1], WIDTH // 2)

    def photographs(people):
        return people * of_people + 0.3 * of_people[::-1] * rng.normal(size=(len(people), WIDTH))

    def faces(vectors):
        return AttemptVectors(COSINE.prepare(vectors), COSINE.prepare(vectors))

    one, *accounts = (faces(photographs(np.tile(rng.normal(size=WIDTH), (20, 1)))) for _ in range(61))
    limits, _ = fit_limits(accounts, COSINE, 0.7)
    crowd = faces(0.1 * photographs(rng.normal(size=(20, WIDTH))) + of_people)
    assert (crowd.rows @ crowd.rows.T).min() > 0.9
    assert (limits.fits(one), limits.fits(crowd)) == (True, False)


def test_a_log_without_any_account_is_judged(run, planted, impostors):
    sound = planted(people=200, images=1, seed=3, alike=0)[1]
    table = pd.DataFrame({"identity": "", "time": np.repeat([1, 2], [200, 40])})
    report = tffair.monitor(model=run, embeddings=np.vstack([sound, impostors]), data=table)
    assert {each["first_seen"] for each in report["alarms"]} == {"period 2"}


@pytest.mark.parametrize("name", ["", "porte 3"])
def test_impostors_who_keep_coming_back_raise_no_alarm(run, stream, planted, name):
    faces = planted(people=8, images=15, seed=9, alike=0)[1]
    report = tffair.monitor(model=run, **at_the_back_door(stream, name, faces))
    assert report["alarms"] == []
    assert report["without_account"]["attempts"] == 120
    assert "look like one person, and count as one" in " ".join(wording.summary(report))


def test_retries_that_barely_match_are_one_impostor(run, stream, rng):
    faces = np.repeat(rng.normal(size=(12, WIDTH)), 5, axis=0) + 0.75 * rng.normal(size=(60, WIDTH))
    report = tffair.monitor(model=run, **at_the_back_door(stream, "", faces, "10s"))
    assert report["alarms"] == []
    assert next(each for each in report["whole_log"] if each["value"] == "back")["retry_rate"] > 0.6


def test_genuine_users_who_were_not_recognised_raise_no_alarm(run, stream, rng):
    table, vectors = stream
    is_missed = rng.random(len(table)) < 0.3
    table = table.assign(identity=table["identity"].mask(is_missed, ""))
    vectors = vectors + 0.4 * is_missed[:, None] * rng.normal(size=vectors.shape)
    report = tffair.monitor(model=run, embeddings=vectors, data=table)
    assert report["alarms"] == []
    assert report["without_account"]["of_accounts"] > 0.9 * is_missed.sum()


def test_a_busy_account_of_one_person_stays_one(run, stream, planted):
    faces = planted(people=1, images=200, seed=9)[1]
    report = tffair.monitor(model=run, **at_the_back_door(stream, "porter", faces))
    assert (report["accounts"], report["without_account"]["attempts"], report["alarms"]) == (121, 0, [])


def test_of_too_many_each_period_keeps_its_share(run, stream, planted, impostors, monkeypatch):
    monkeypatch.setattr(unidentified, "MOST_UNIDENTIFIED", 80)
    crowd = planted(people=1000, images=1, seed=3, alike=0)[1]
    flags = at_the_back_door(stream, "", np.vstack([crowd, impostors]), "20min")
    flags["data"].iloc[-1040:-40, flags["data"].columns.get_loc("time")] = "2026-01-15"
    report = tffair.monitor(model=run, **flags)
    assert report["without_account"]["compared"] == 80
    assert ("back", "2026-06") in {(each["value"], each["period"]) for each in report["alarms"]}


@pytest.mark.parametrize("staff", [20, 30, 50])
def test_no_account_of_a_small_company_is_split(staff, rng):
    """With more dimensions than people, a variation that was fitted on an account misjudges that one."""
    vectors = COSINE.prepare(
        np.repeat(rng.normal(size=(staff, 128)), 20, axis=0) + rng.normal(size=(staff * 20, 128))
    )
    accounts = [AttemptVectors(each, each) for each in np.split(vectors, staff)]
    limits, _ = fit_limits(accounts, COSINE, 0.3)
    assert sum(not limits.fits(each) for each in accounts) == 0


def test_a_column_of_names_is_not_monitored(run, planted):
    table, vectors = planted(people=25, images=8, seed=3)
    table = table[["identity"]].assign(name="Dr " + table["identity"], camera=["a", "b"] * 100, time=1)
    report = tffair.monitor(model=run, embeddings=vectors, data=table)
    assert {each["column"] for each in report["rates"]} - {None, ""} == {"camera"}
