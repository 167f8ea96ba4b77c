from __future__ import annotations

import dataclasses
from typing import Optional

import pytest

from tffair import InputError
from tffair.plugins import HeadSettings, Settings, setting
from tffair.settings import clean_flags, options_of


@dataclasses.dataclass(frozen=True)
class Heir(HeadSettings):
    PREFIX = "heir_"

    scale: float = 30
    margin: float = setting(-0.1, "May be negative.")
    steps: Optional[int] = setting(None, "Steps.", at_least=1)  # noqa: UP045
    sizes: tuple[int, ...] = ()


def test_an_heir_shares_its_parents_flags_with_defaults_and_rules_of_its_own():
    flags = clean_flags({"margin": -0.2, "heir_sizes": "1, 2"}, [HeadSettings, Heir])
    assert Heir.from_flags(flags).as_flags() == {
        "scale": 30,
        "margin": -0.2,
        "sample_rate": None,
        "heir_steps": None,
        "heir_sizes": [1, 2],
    }
    with pytest.raises(InputError, match="--margin must be at least 0"):
        HeadSettings.from_flags(flags)
    with pytest.raises(InputError, match="--scale must be above 0"):
        Heir(scale=0)
    with pytest.raises(InputError, match="--heir_steps must be a whole number"):
        Heir(steps=1.5)


def test_unrelated_settings_cannot_share_a_flag():
    @dataclasses.dataclass(frozen=True)
    class Stranger(Settings):
        scale: float = 1

    with pytest.raises(InputError, match="--scale is declared twice, by HeadSettings and by Stranger"):
        options_of([HeadSettings, Stranger])


def test_a_faulty_class_is_explained():
    class Undecorated(Settings):
        rate: float = setting(1, "A rate.")

    @dataclasses.dataclass(frozen=True)
    class Listed(Settings):
        rates: list[float] | None = None

    with pytest.raises(InputError, match="Undecorated needs the decorator"):
        Undecorated.options()
    with pytest.raises(InputError, match=r"Listed\.rates needs a default, and one of the types"):
        Listed.options()
