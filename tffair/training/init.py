"""What `--init` names: a finished run, or imported weights."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tffair.data.protocol import Protocol
from tffair.errors import InputError
from tffair.models import insightface
from tffair.models.adaptation import Adaptation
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


def check(recipe: Recipe, adaptation: Adaptation | None, protocol: Protocol) -> tuple[Any, list[str]]:
    """Refuses a start that does not fit. Returns what identifies it, and notes."""
    path, adapted = _path(recipe), None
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
        adapted, origin, notes = _adaptation_of(source, recipe), source.config, source.overlap(protocol)
    if adapted is not None and adapted != adaptation:
        raise InputError(
            f"--init={path} has weights for the groups {', '.join(adapted.groups)}. Only a run "
            "with those groups, and its adaptive parts, placement, start and classifier, can start from it."
        )
    if adapted is None and adaptation is not None and not adaptation.neutral:
        raise InputError(
            "Masks and gates that start as the paper's would ruin --init. Leave out --gac_start."
        )
    return origin, notes


def _adaptation_of(source: RunFolder, recipe: Recipe) -> Adaptation | None:
    trained = Recipe.from_flags(source.config["settings"])
    theirs, ours = trained.encoder, recipe.encoder
    if any(
        getattr(theirs, name) != getattr(ours, name) for name in ("backbone", "input_size", "embedding_size")
    ):
        raise InputError(
            f"--init={source.path} has another encoder. To start from it, set --backbone={theirs.backbone} "
            f"--image_size={theirs.input_size[0]} --embedding_size={theirs.embedding_size}."
        )
    return trained.adaptation(source.config["label_maps"])
