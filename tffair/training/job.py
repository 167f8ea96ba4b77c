"""Reads and checks everything that a run will need, before it takes a step or writes a file."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tffair import registry
from tffair.audit.report import check
from tffair.audit.sections import Report
from tffair.data.index import Index
from tffair.data.pipeline import checks
from tffair.data.protocol import Protocol, hold_out, listed_people
from tffair.data.readers.grouping import regroup
from tffair.data.readers.sources import SYNTHETIC, label_doubts, load_index, load_pairs
from tffair.data.sampler import Sampler
from tffair.data.subsets import group_sizes, subset
from tffair.errors import InputError
from tffair.methods.base import Method, Setup
from tffair.training import init
from tffair.training.config import RunConfig
from tffair.training.recipe import Recipe


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A recipe with its data. `index` has everyone, divided; `train` has the rows that are sampled."""

    recipe: Recipe
    index: Index
    train: Index
    sampler: Sampler
    methods: list[Method]
    protocol: Protocol
    config: RunConfig
    notes: list[str]

    def remarks(self, report: Report) -> list[str]:
        return [line for method in self.methods for line in method.summarise(report)]


def prepare_job(recipe: Recipe) -> Job:
    undivided = load_index(recipe.source.data or SYNTHETIC, recipe.synthetic, reading=recipe.reading)
    grouped = regroup(undivided, recipe.source.group_by)
    pairs = load_pairs(recipe.source, grouped, recipe.run.split)
    index = hold_out(grouped, pairs, recipe.split)
    notes, listed = (
        [*index.notes, *label_doubts(undivided, recipe.source, recipe.reading, recipe.audit.attributes)],
        listed_people(pairs, index),
    )
    if recipe.reading.skip_unreadable:
        readable, pairs, skipped = checks.skip_unreadable(index, pairs)
        index, notes = readable or index, notes + skipped
    protocol = Protocol.of(index, pairs, recipe.run.split)
    check(protocol, recipe.audit)

    notes += checks.alignment_notes(index)
    if pairs is not None and not pairs.images.identified:
        notes.append(f"{pairs.path} names no people, so it cannot be checked that none of them train.")
    train = _training_rows(index, recipe.sampler.min_images, notes)
    if (chosen := subset(train, recipe.subset)) is not train:
        sizes = "".join(f"; {group} {size}" for group, size in group_sizes(chosen).items())
        notes.append(f"Training on {chosen.counts()['people']} of {train.counts()['people']} people{sizes}.")
        train = chosen
    recipe = recipe.with_length(recipe.sampler.images_per_pass(train))
    methods = recipe.make_methods()
    setup = Setup(
        train=train,
        validation=index.split("val"),
        scores_validation=recipe.run.split == "val",
        encoder=recipe.encoder,
        sampler=recipe.sampler,
        length=recipe.length,
        seed=recipe.run.seed,
        head_name=recipe.run.method[0],
        head=methods[0],
    )
    for method in methods:
        notes += method.prepare(setup)

    fingerprints = {"data": undivided.fingerprint(), "pairs": None, "init": None}
    fingerprints.update({flag: _digest(read) for method in methods for flag, read in method.inputs.items()})
    if pairs is not None:
        fingerprints["pairs"] = _digest(
            [pairs.images.fingerprint(), np.c_[pairs.first, pairs.second].tolist()]
        )
    if recipe.run.init is not None:
        origin, remarks = init.check(recipe, recipe.variant(label_maps(methods)), protocol)
        fingerprints["init"], notes = _digest(origin), notes + remarks
    config: RunConfig = {
        "settings": recipe.as_flags(),
        "fingerprints": fingerprints,
        "data": {
            "layout": index.layout,
            "synthetic": index.synthetic,
            "train": train.counts(),
            "val": index.split("val").counts(),
            "test": index.split("test").counts(),
            "listed_people": [] if undivided.is_split else listed,
        },
        "label_maps": label_maps(methods),
    }
    if modules := registry.modules_for(recipe.run.method, recipe.encoder.backbone):
        config["plugins"] = modules
    return Job(recipe, index, train, Sampler(train, recipe.sampler), methods, protocol, config, notes)


def label_maps(methods: Sequence[Method]) -> dict[str, list[str]]:
    return {name: names for method in methods for name, names in method.label_maps.items()}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _training_rows(index: Index, min_images: int, notes: list[str]) -> Index:
    everyone = index.split("train")
    train = everyone.take(
        everyone.table.groupby("identity")["path"].transform("size").to_numpy() >= min_images
    )
    if len(train) < len(everyone):
        notes.append(f"--min_images={min_images} leaves out {len(everyone) - len(train)} training images.")
    if train.counts()["people"] < 2:
        raise InputError(
            f"{index.source} has {train.counts()['people']} people to train on (--min_images={min_images}), "
            "and training needs two or more. Add people to the train split, or lower that flag."
        )
    return train
