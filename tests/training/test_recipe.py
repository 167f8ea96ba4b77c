import json

import pytest

from tffair import InputError
from tffair.methods.registry import METHODS
from tffair.settings import clean_flags
from tffair.training.recipe import PRESETS, Recipe


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("method", METHODS)
def test_every_preset_is_valid_and_survives_json(preset, method):
    clean_flags({**PRESETS[preset], **METHODS[method].PRESETS.get(preset, {})}, Recipe.groups())
    recipe = Recipe.from_flags({"preset": preset, "method": method})
    assert Recipe.from_flags(json.loads(json.dumps(recipe.as_flags()))) == recipe


def test_no_two_settings_share_a_flag():
    declared = {(option.owner, option.flag) for group in Recipe.groups() for option in group.options()}
    assert len(declared) == len({flag for _, flag in declared})


def test_flags_outrank_heads_which_outrank_methods_and_presets():
    paper = {"preset": "paper", "method": "dal"}
    recipe = Recipe.from_flags(paper)
    assert (recipe.run.method, recipe.encoder.input_size) == (("cosface", "dal"), (112, 96))
    margins = [paper, {**paper, "method": "dal, nsoftmax"}, {**paper, "margin": 0.1}, {"preset": "paper"}]
    assert [Recipe.from_flags(flags).as_flags()["margin"] for flags in margins] == [0.35, 0, 0.1, 0.5]


def test_the_small_preset_fits_its_length_to_the_data():
    recipe = Recipe.from_flags({"data": "faces"})
    assert [recipe.with_length(images).length for images in (10, 6400, 1_280_000)] == [
        (100, 1),
        (50, 100),
        (5, 20_000),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"method": "cosface,arcface"}, "cosface and arcface, but a run has one identity loss"),
        ({"method": "dall"}, "--method must be one of softmax, .*distil, not 'dall'"),
        ({"epochs": -1}, "--epochs must be at least 0"),
        ({"epochs": 1.5}, "--epochs must be a whole number"),
        ({"dropout": 1}, "--dropout must be below 1"),
        ({"learning_rate": float("nan")}, "--learning_rate must be a finite number"),
        ({"fmr": "0.1,x"}, "--fmr must be a finite number, not 'x'"),
        ({"balance_groups": "no"}, "--balance_groups must be true or false"),
        ({"val_share": 0.5, "test_share": 0.5}, "less than 1"),
        ({"epoch": 3}, "no setting --epoch. Did you mean --epochs"),
    ],
)
def test_a_wrong_setting_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        Recipe.from_flags(clean_flags(flags, Recipe.groups()))
