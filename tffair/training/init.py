"""What `--init` names: a finished run, or imported weights."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.models import insightface
from tffair.models.encoder import Variant
from tffair.models.weights import named_weights
from tffair.training.devices import precision_policy
from tffair.training.recipe import Recipe
from tffair.training.run_folder import RunFolder


def _path(recipe: Recipe) -> Path:
    return Path(str(recipe.run.init)).expanduser()


def weights(recipe: Recipe) -> Mapping[str, Any]:
    if (path := _path(recipe)).is_dir():
        return named_weights([RunFolder(path).load_encoder()])
    with precision_policy("float32"):
        return insightface.read_weights(path, recipe.encoder)


def check(recipe: Recipe, variant: Variant | None, protocol: Protocol) -> tuple[Any, list[str]]:
    """Refuses a start that does not fit. Returns what identifies it, and notes."""
    path, theirs = _path(recipe), None
    if path.suffix.lower() == insightface.SUFFIX:
        weights(recipe)
        origin: Any = hashlib.sha256(path.read_bytes()).hexdigest()
        notes = [f"Whom {path} was trained on is unknown. If on the scored people, the figures are too good."]
    elif path.is_file():
        raise InputError(
            f"--init takes a run folder or a {insightface.SUFFIX} file, not {path}. "
            "Save PyTorch's weights with safetensors.torch.save_file."
        )
    else:
        source = RunFolder.finished(path)
        theirs, origin, notes = _variant_of(source, recipe), source.config, source.overlap(protocol)
    if theirs is not None and theirs != variant:
        raise InputError(f"--init={path} {theirs.describe_heirs()}")
    if theirs is None and variant is not None and (reason := variant.refuse_plain_start()):
        raise InputError(reason)
    return origin, notes


def _variant_of(source: RunFolder, recipe: Recipe) -> Variant | None:
    trained = source.recipe()
    theirs, ours = trained.encoder, recipe.encoder
    if any(
        getattr(theirs, name) != getattr(ours, name) for name in ("backbone", "input_size", "embedding_size")
    ):
        raise InputError(
            f"--init={source.path} has another encoder. To start from it, set --backbone={theirs.backbone} "
            f"--image_size={theirs.input_size[0]} --embedding_size={theirs.embedding_size}."
        )
    return trained.variant(source.config["label_maps"])
