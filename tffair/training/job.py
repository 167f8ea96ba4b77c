"""Reads and checks everything that a run will need, before it takes a step or writes a file."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair import registry
from tffair.audit.inputs.sources import Saved, model_of
from tffair.audit.report.assembling import check
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.data.protocol import Protocol, hold_out, listed_people
from tffair.data.readers.embeddings import read_embeddings
from tffair.data.readers.grouping import regroup
from tffair.data.readers.saved_embeddings import match_rows, numbered
from tffair.data.readers.sources import SYNTHETIC, label_doubts, load_index, load_pairs
from tffair.data.report_schema import Report
from tffair.data.sampler import Sampler
from tffair.data.splits import divide_people, sample_rows
from tffair.data.subsets import group_sizes, subset
from tffair.errors import InputError
from tffair.images.guards import describe_reasons
from tffair.images.sets import require_crops
from tffair.images.unreadable import readable, readable_pairs
from tffair.inference.metadata import FittedTo
from tffair.matching.metrics import EUCLIDEAN_L2, METRICS
from tffair.matching.remedies.profile import Profile
from tffair.methods.base import Method, Setup
from tffair.models.connecting import connect
from tffair.notes import Note
from tffair.training.architecture import with_architecture
from tffair.training.config import Architecture, RunConfig
from tffair.training.init import Init, open_init
from tffair.training.inputs import CachedFeatures, Images
from tffair.training.recipe import Recipe
from tffair.training.validation import choosing_notes

_PROFILED_IMAGES = 5000


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A recipe with its data. `index` has everyone, divided; `train` has the rows that are sampled.

    `spare` has the train split's other people, who have too few images. `saved` gives the vectors of a run
    on embeddings.
    """

    recipe: Recipe
    index: Index
    train: Index
    sampler: Sampler
    methods: list[Method]
    protocol: Protocol
    config: RunConfig
    notes: list[str]
    spare: Index
    inputs: Images | CachedFeatures
    init: Init | None
    saved: Saved | None

    @property
    def starts_trained(self) -> bool:
        return self.recipe.run.init is not None or self.recipe.freezing.embeddings is not None

    @property
    def unseen(self) -> Index:
        """Those whom the diagnostics measure: the scored split's people, or else an outside list's."""
        people = self.index.split(self.recipe.run.split)
        pairs = self.protocol.pairs
        if len(people) or pairs is None or not pairs.images.identified:
            return people
        absent = dict.fromkeys(people.table.columns.difference(pairs.images.table.columns), "")
        return dataclasses.replace(pairs.images, table=pairs.images.table.assign(**absent))

    def files(self) -> list[str]:
        """Every image that the run reads, once."""
        return list(
            dict.fromkeys([*self.train.files(), *self.index.split("val").files(), *self.protocol.files()])
        )

    def remarks(self, report: Report) -> list[str]:
        return [line for method in self.methods if self.recipe.length[0] for line in method.summarise(report)]


def prepare_job(recipe: Recipe, given: Index | None = None, begun: RunConfig | None = None) -> Job:
    """A `given` index takes the place of the recipe's data and pairs.

    A run that has `begun` keeps its split.
    """
    _require_a_start(recipe)
    takes_images = recipe.freezing.embeddings is None
    start = open_init(recipe)
    undivided = given or load_index(
        recipe.source.data or SYNTHETIC, recipe.synthetic, not takes_images, recipe.reading
    )
    is_frozen = recipe.freezing.freeze or recipe.freezing.freeze_stages or not takes_images
    grouped = regroup(numbered(undivided) if is_frozen else undivided, recipe.source.group_by)
    pairs = None if given else load_pairs(recipe.source, grouped, recipe.run.split, recipe.reading.missing)
    if begun is None:
        listed = listed_people(pairs, grouped)
        index = hold_out(grouped, pairs, recipe.split)
    else:
        listed = begun["data"]["listed_people"]
        index = divide_people(grouped, recipe.split.val_share, recipe.split.test_share, listed)
    notes = [*index.notes, *label_doubts(undivided, recipe.source, recipe.reading, recipe.audit.attributes)]
    saved = None if takes_images else _open_saved(recipe, undivided)
    if saved is not None and pairs is not None and Index.ROW not in pairs.images.table:
        raise InputError(f"{pairs.path} has images outside --data, so it cannot be used with --embeddings.")
    if saved is not None and saved.stored.refused:
        index, pairs = _with_vectors(saved, index, pairs, notes)
    if recipe.reading.skip_unreadable and takes_images:
        index, skipped_images = readable(index)
        pairs, skipped_pairs = readable_pairs(pairs)
        notes += [*skipped_images, *skipped_pairs]
    protocol = Protocol.of(index, pairs, recipe.run.split)
    check(protocol, recipe.audit)

    fitted_to = None
    if saved is None:
        if not recipe.alignment.aligned:
            require_crops(index)
            if pairs is not None and pairs.is_outside and begun is None:
                require_crops(pairs.images)
        architecture = Architecture() if start is None else start.architecture()
        recipe = with_architecture(recipe, architecture, Path() if start is None else start.onnx_file)
        inputs: Images | CachedFeatures = Images(recipe.encoder.input_size, recipe.augment)
    else:
        inputs = CachedFeatures(saved.stored.rows, saved.matches.rows)
        architecture = Architecture(
            metric=saved.model.metric.name, dimensions=saved.stored.rows.shape[1], adapter=True
        )
        fitted_to = _fitted_to(saved, undivided)
        notes += saved.notes()
        recipe = with_architecture(recipe, architecture, Path())
    if pairs is not None and pairs.is_outside:
        notes += _notes_on_outside_pairs(pairs, index)
    train, spare = _training_rows(index, recipe.sampler.min_images, notes)
    if (chosen := subset(train, recipe.subset)) is not train:
        sizes = "".join(f"; {group} {size}" for group, size in group_sizes(chosen).items())
        notes.append(
            Note(
                "subset",
                f"Training on {chosen.counts()['people']} of {train.counts()['people']} people{sizes}.",
            )
        )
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
        spare=spare,
        fmr=recipe.audit.first_target,
        starts_trained=start is not None or saved is not None,
    )
    notes += choosing_notes(recipe, index.split("val"))
    for method in methods:
        notes += method.prepare(setup)

    fingerprints = {"data": undivided.fingerprint(), "pairs": None, "init": None}
    fingerprints.update({flag: _digest(read) for method in methods for flag, read in method.inputs.items()})
    if pairs is not None:
        fingerprints["pairs"] = _digest(pairs.fingerprint())
    if start is not None:
        start.require_fit(recipe.variant(label_maps(methods)))
        fingerprints["init"] = _digest(start.fingerprint())
        notes = notes + start.notes(protocol)
    if isinstance(inputs, CachedFeatures):
        fingerprints["embeddings"] = hashlib.sha256(inputs.of(numbered(undivided)).tobytes()).hexdigest()
    if recipe.freezing.freeze_stages:
        connect(recipe.encoder.network, recipe.encoder.input_size)  # Refuses too many stages.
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
    theirs = start.plugins if start is not None and "source" in architecture else {}
    if modules := {**theirs, **registry.modules_for(recipe.run.method, recipe.encoder.backbone)}:
        config["plugins"] = modules
    if architecture:
        config["architecture"] = architecture
    if fitted_to is not None:
        config["fitted_to"] = fitted_to
    sampler = Sampler(train, recipe.sampler)
    return Job(recipe, index, train, sampler, methods, protocol, config, notes, spare, inputs, start, saved)


def _require_a_start(recipe: Recipe) -> None:
    own = recipe.freezing
    has_init = recipe.run.init is not None
    if has_init and own.embeddings is not None:
        raise InputError("Give --init or --embeddings, not both.")
    if own.freeze and own.freeze_stages:
        raise InputError("--freeze holds the whole encoder, and --freeze_stages a part of it. Give only one.")
    needs = {
        "--freeze": own.freeze,
        "--freeze_stages": own.freeze_stages,
        "--epochs=0": recipe.optimiser.epochs == 0,
    }
    for flag in (flag for flag, given in needs.items() if given and not has_init and own.embeddings is None):
        raise InputError(f"{flag} needs a trained encoder. Name one with --init.")
    if own.embeddings is not None and recipe.serving.mirror != "none":
        raise InputError("Embeddings have no mirror images. Set --mirror=none.")


def _notes_on_outside_pairs(pairs: PairList, index: Index) -> list[str]:
    notes = list(pairs.images.notes)
    if not pairs.images.identified:
        text = f"{pairs.path} names no people, so it cannot be checked that none of them train."
        notes.append(Note("perhaps_seen", text))
    if index.names("group") and not pairs.images.names("group"):
        text = f"The images of {pairs.path} have no groups, so its error rates are not given by group."
        notes.append(Note("pairs_without_groups", text))
    return notes


def _open_saved(recipe: Recipe, index: Index) -> Saved:
    name = str(recipe.freezing.embeddings)
    stored = read_embeddings(Path(name).expanduser(), name, recipe.array.array)
    stored.refuse_remedy()
    model = model_of(stored, METRICS[recipe.metric.metric] if recipe.metric.metric else None)
    if model.metric is EUCLIDEAN_L2:
        raise InputError(
            f"{name} was written for euclidean_l2. Add --metric=cosine, which orders pairs alike."
        )
    return Saved(model, stored, match_rows(stored, index, recipe.source.pairs is not None))


def _with_vectors(
    saved: Saved, index: Index, pairs: PairList | None, notes: list[str]
) -> tuple[Index, PairList | None]:
    """Without the images that `embed` refused."""
    reasons = saved.reasons(index)
    if (reasons != "").any():
        notes.append(Note("refused_faces", f"Some images have no embedding: {describe_reasons(reasons)}."))
    return index.take(reasons == ""), pairs and pairs.keeping(saved.reasons(pairs.images) == "")


def _fitted_to(saved: Saved, index: Index) -> FittedTo:
    sample = sample_rows(numbered(index), _PROFILED_IMAGES)
    profile = Profile.fit(saved.rows(sample), sample.column("identity"), saved.model.metric)
    fitted_to = FittedTo(profile=profile.as_json())
    if saved.stored.origin is not None:
        fitted_to["model_digest"] = saved.stored.origin.model_digest
    return fitted_to


def label_maps(methods: Sequence[Method]) -> dict[str, list[str]]:
    return {name: names for method in methods for name, names in method.label_maps.items()}


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _training_rows(index: Index, min_images: int, notes: list[str]) -> tuple[Index, Index]:
    """Those of the train split that are trained on, and the others."""
    everyone = index.split("train")
    has_enough = everyone.table.groupby("identity")["path"].transform("size").to_numpy() >= min_images
    train = everyone.take(has_enough)
    if len(train) < len(everyone):
        notes.append(
            Note(
                "min_images",
                f"--min_images={min_images} leaves out {len(everyone) - len(train)} training images.",
            )
        )
    if train.counts()["people"] < 2:
        raise InputError(
            f"{index.source} has {train.counts()['people']} people to train on (--min_images={min_images}), "
            "and training needs two or more. Add people to the train split, or lower that flag."
        )
    return train, everyone.take(~has_enough)
