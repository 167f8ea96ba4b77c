"""GAC's settings."""

import dataclasses

from tffair.methods.gac.encoder import PARTS
from tffair.models.backbones import BACKBONES
from tffair.settings import Settings, setting

RESNETS = [name for name, backbone in BACKBONES.items() if backbone.takes_hooks]


@dataclasses.dataclass(frozen=True)
class GacSettings(Settings):
    PREFIX = "gac_"

    parts: tuple[str, ...] = setting(("kernel", "channel"), "The adaptive parts.", choices=PARTS)
    placement: str = setting(
        "auto",
        "auto: everywhere, and merged by tau; hand: the paper's choice of layers; all: everywhere.",
        choices=("auto", "hand", "all"),
    )
    start: str = setting(
        "neutral", "Masks and gates start as no change, or as the paper's.", choices=("neutral", "paper")
    )
    tau: float | None = setting(
        None,
        "A layer merges when its similarity exceeds -tau. Default: to suit the start and the groups.",
        at_least=-1,
        below=1.001,
    )
    merge_every: int = setting(1, "Epochs between merges.", at_least=1)

    rate: float = setting(1.0, "With Adam: the masks' and gates' rate, as a multiple of the run's.", above=0)

    bias_weight: float = setting(0.1, "Weight of the de-biasing loss (lambda).", at_least=0)
    bias_form: str = setting(
        "person", "Penalise each person, or only each group's mean.", choices=("person", "group")
    )
    bias_normalise: bool = setting(True, "Take the de-biasing loss on unit embeddings.")

    labels: str = setting(
        "given", "The groups that choose the weights in training.", choices=("given", "estimated", "random")
    )
    routing: str = setting(
        "probabilities",
        "An image of unknown group blends its likely groups' embeddings, or takes the likeliest's.",
        choices=("probabilities", "likeliest"),
    )
    classifier: str = setting("small", "The backbone that estimates the group.", choices=BACKBONES)
    classifier_length: float = setting(0.25, "The classifier's epochs as a share of the run's.", above=0)
