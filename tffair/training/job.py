"""Reads and checks everything that a run will need, before it takes a step or writes a file."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tffair import storage
from tffair.audit.inputs.sources import Saved, model_of
from tffair.audit.report.assembling import check
from tffair.data.index import Index
from tffair.data.pairs import PairList
from tffair.data.protocol import Protocol, hold_out, listed_people
from tffair.data.readers.labels.grouping import regroup
from tffair.data.readers.sources import SYNTHETIC, label_doubts, load_index, load_pairs
from tffair.data.readers.vectors.embeddings import read_embeddings
from tffair.data.readers.vectors.row_matching import match_rows, numbered
from tffair.data.report_schema import Report
from tffair.data.sampler import Sampler
from tffair.data.splits import divide_people, group_sizes, sample_rows, subset
from tffair.errors import InputError
from tffair.images.crops_or_photographs import require_crops
from tffair.images.guards import describe_reasons
from tffair.images.unreadable import readable, readable_pairs
from tffair.inference.metadata import FittedTo
from tffair.matching.metrics import EUCLIDEAN_L2, METRICS
from tffair.matching.remedies.profile import Profile
from tffair.methods import registry
from tffair.methods.base import Method, Setup
from tffair.models.backbones import connect
from tffair.notes import Note
from tffair.training.architecture import with_architecture
from tffair.training.config import Architecture, RunConfig
from tffair.training.init import Init, open_init
from tffair.training.inputs import CachedFeatures, Images
from tffair.training.recipe import Recipe
from tffair.training.validation import choosing_notes

_PROFILED_IMAGES = 5000  # A choice, which keeps the profile of a large set of embeddings quick to fit.


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A recipe with its data. `index` has everyone, divided; `train` has the rows that are sampled.

    `saved` gives the vectors of a run on embeddings.
    """

    recipe: Recipe
    index: Index
    train: Index
    sampler: Sampler
    methods: list[Method]
    protocol: Protocol
    config: RunConfig
    notes: list[str]
    inputs: Images | CachedFeatures
    init: Init | None
    saved: Saved | None

    @property
    def starts_trained(self) -> bool:
        return self.init is not None or self.saved is not None

    @property
    def unseen(self) -> Index:
        """Those whom the diagnostics measure: the scored split's people, or else an outside list's."""
        people = self.index.split(self.recipe.run.split)
        pairs = self.protocol.pairs
        if len(people) or pairs is None or not pairs.images.identified:
            return people
        absent = dict.fromkeys(people.table.columns.difference(pairs.images.table.columns), "")
        return pairs.images.assign(**absent)

    def train_files(self) -> list[str]:
        return self.train.files() if self.recipe.encoder.takes_images else []

    def files(self) -> list[str]:
        """Every image that the run reads, once."""
        files = [*self.train.files(), *self.index.split("val").files(), *self.protocol.files()]
        return list(dict.fromkeys(files))

    def remarks(self, report: Report) -> list[str]:
        """The methods' lines about the report."""
        return [line for method in self.methods if self.recipe.length[0] for line in method.summarise(report)]


def prepare_job(recipe: Recipe, given: Index | None = None, begun: RunConfig | None = None) -> Job:
    """A `given` index takes the place of the recipe's data and pairs. A `begun` run keeps its split."""
    _require_a_start(recipe)
    takes_images = recipe.freezing.embeddings is None
    init = open_init(recipe)
    data = recipe.source.data or SYNTHETIC
    undivided = given or load_index(data, recipe.synthetic, not takes_images, recipe.reading)
    index, pairs, listed = _divide(recipe, undivided, not given, begun)
    notes = [*index.notes, *label_doubts(undivided, recipe.source, recipe.reading, recipe.audit.attributes)]
    saved = None if takes_images else _open_saved(recipe, undivided)
    index, pairs = _usable(recipe, saved, index, pairs, notes)
    protocol = Protocol.of(index, pairs, recipe.run.split)
    check(protocol, recipe.audit)

    if saved is None:
        if not recipe.alignment.aligned:
            require_crops(index)
            if pairs is not None and pairs.is_outside and begun is None:
                require_crops(pairs.images)
        architecture = Architecture() if init is None else init.architecture()
    else:
        dimensions = saved.stored.rows.shape[1]
        architecture = Architecture(metric=saved.model.metric.name, dimensions=dimensions, adapter=True)
        notes += saved.notes()
    recipe = with_architecture(recipe, architecture, Path() if init is None else init.onnx_file)
    if pairs is not None and pairs.is_outside:
        notes += _notes_on_outside_pairs(pairs, index)

    train, spare = _training_rows(recipe, index, notes)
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
        starts_trained=init is not None or saved is not None,
    )
    notes += choosing_notes(recipe, setup.validation)
    for method in methods:
        notes += method.prepare(setup)
    if init is not None:
        init.require_fit(recipe.variant(label_maps(methods)))
        notes += init.notes(protocol)
    if recipe.freezing.freeze_stages:
        connect(recipe.encoder.network, recipe.encoder.input_size)  # Refuses too many stages.

    config: RunConfig = {
        "settings": recipe.as_flags(),
        "fingerprints": _fingerprints(undivided, pairs, init, methods),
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
    theirs = init.plugins if init is not None and "source" in architecture else {}
    if modules := {**theirs, **registry.modules_for(recipe.run.method, recipe.encoder.backbone)}:
        config["plugins"] = modules
    if architecture:
        config["architecture"] = architecture
    if saved is None:
        inputs: Images | CachedFeatures = Images(recipe.encoder.input_size, recipe.augment)
    else:
        inputs = CachedFeatures(saved.stored.rows, saved.matches.rows)
        config["fingerprints"]["embeddings"] = storage.digest([inputs.of(numbered(undivided)).tobytes()])
        config["fitted_to"] = _fitted_to(saved, undivided)
    sampler = Sampler(train, recipe.sampler)
    return Job(recipe, index, train, sampler, methods, protocol, config, notes, inputs, init, saved)


def _require_a_start(recipe: Recipe) -> None:
    own = recipe.freezing
    if recipe.run.init is not None and own.embeddings is not None:
        raise InputError("Give --init or --embeddings, not both.")
    if own.freeze and own.freeze_stages:
        raise InputError("--freeze freezes the whole encoder, and --freeze_stages a part. Give only one.")
    is_from_scratch = recipe.run.init is None and own.embeddings is None
    if is_from_scratch and (own.freeze or own.freeze_stages or recipe.optimiser.epochs == 0):
        flag = "--freeze" if own.freeze else "--freeze_stages" if own.freeze_stages else "--epochs=0"
        raise InputError(f"{flag} needs a trained encoder. Name one with --init.")
    if own.embeddings is not None and recipe.serving.mirror != "none":
        raise InputError("Embeddings have no mirror images. Set --mirror=none.")


def _divide(
    recipe: Recipe, index: Index, reads_pairs: bool, begun: RunConfig | None
) -> tuple[Index, PairList | None, list[str]]:
    """The `index` with its groups and splits, any pair list, and the people held out for that list."""
    if recipe.freezing.freeze or recipe.freezing.freeze_stages or recipe.freezing.embeddings is not None:
        index = numbered(index)  # Its rows are looked up among cached features.
    index = regroup(index, recipe.source.group_by)
    pairs = (
        load_pairs(recipe.source, index, recipe.run.split, recipe.reading.missing) if reads_pairs else None
    )
    if begun is None:
        return hold_out(index, pairs, recipe.split), pairs, listed_people(pairs, index)
    listed = begun["data"]["listed_people"]
    return divide_people(index, recipe.split.val_share, recipe.split.test_share, listed), pairs, listed


def _notes_on_outside_pairs(pairs: PairList, index: Index) -> list[str]:
    notes = list(pairs.images.notes)
    if not pairs.images.identified:
        text = f"{pairs.path} names no people, so tffair cannot check that they are not trained on."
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


def _usable(
    recipe: Recipe, saved: Saved | None, index: Index, pairs: PairList | None, notes: list[str]
) -> tuple[Index, PairList | None]:
    """Without the images that `embed` refused, or those that --skip_unreadable skips. It adds to `notes`."""
    if saved is None:
        if recipe.reading.skip_unreadable:
            index, skipped_images = readable(index)
            pairs, skipped_pairs = readable_pairs(pairs)
            notes += [*skipped_images, *skipped_pairs]
        return index, pairs
    if pairs is not None and Index.ROW not in pairs.images.table:
        raise InputError(f"{pairs.path} has images outside --data, so it cannot be used with --embeddings.")
    if not saved.stored.refused:
        return index, pairs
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


def _fingerprints(
    data: Index, pairs: PairList | None, init: Init | None, methods: Sequence[Method]
) -> dict[str, str | None]:
    def digest(content: Any) -> str:
        return storage.digest([json.dumps(content, sort_keys=True).encode()])

    return {
        "data": data.fingerprint(),
        "pairs": None if pairs is None else digest(pairs.fingerprint()),
        "init": None if init is None else digest(init.fingerprint()),
        **{flag: digest(read) for method in methods for flag, read in method.inputs.items()},
    }


def _training_rows(recipe: Recipe, index: Index, notes: list[str]) -> tuple[Index, Index]:
    """The rows that are trained on, and those of people with too few images. It adds to `notes`."""
    fewest = recipe.sampler.min_images
    everyone = index.split("train")
    has_enough = everyone.table.groupby("identity")["path"].transform("size").to_numpy() >= fewest
    eligible, spare = everyone.take(has_enough), everyone.take(~has_enough)
    if len(spare):
        notes.append(Note("min_images", f"--min_images={fewest} leaves out {len(spare)} training images."))
    people = eligible.counts()["people"]
    if people < 2:
        raise InputError(
            f"{index.source} has {people} people to train on (--min_images={fewest}), "
            "and training needs two or more. Add people to the train split, or lower that flag."
        )
    train = subset(eligible, recipe.subset)
    if train is not eligible:
        sizes = "".join(f"; {group} {size}" for group, size in group_sizes(train).items())
        notes.append(Note("subset", f"Training on {train.counts()['people']} of {people} people{sizes}."))
    return train, spare
