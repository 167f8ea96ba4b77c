"""Discounts what two faces share only through the condition of their photographs.

A mask or a glare moves every face's embedding the same way, so two impostors who share it score higher. Small
networks estimate from an embedding how far it was moved, and in which direction. A pair loses the dot product
of its two estimates. That is near zero if either photograph is clear, so one masked face loses little.
"""

import dataclasses

import numpy as np

from tffair.matching.remedies.base import NUMPY, Ops, Part, RemediedFaces, Rows
from tffair.matching.remedies.regression import TINY

# Stored runs depend on these, which are choices.
_SATURATION = 1.8  # The longest estimate, in `height`. Without a limit, two masked faces could never match.
_ALLOWANCE = 0.2  # In the tail's scale. About one clear pair in five has a higher product.
_PLACE_SCALE = 0.35  # These two weigh the networks' inputs: many places, and three sizes that vary little.
_SIZE_SCALE = 8.0
_NO_FLOOR = -1e9


def features_of(embeddings: Rows, centre: np.ndarray, axes: np.ndarray, radius: float, ops: Ops) -> Rows:
    """A face's whitened place, and then how unusual it is: in all, in the rarer half of the axes, and in its
    distance from the `centre`. A fault that no copy had still makes a face unusual.
    """
    centred = embeddings - centre
    places = ops.unit(centred) @ axes
    count = axes.shape[1]
    is_rare = np.arange(count) >= count // 2
    averaging = np.c_[np.full(count, 1 / count), is_rare / is_rare.sum()].astype(np.float32)
    squares = ops.join([(places * places) @ averaging, ops.row_sum(centred * centred) / radius**2])
    return ops.join([places * _PLACE_SCALE, (ops.sqrt(squares + TINY) - 1.0) * _SIZE_SCALE])


@dataclasses.dataclass(frozen=True, eq=False)
class ConditionDiscount(Part):
    """The mean of some networks with one hidden layer. Each array but `sizes` has a row for each of them.

    Attributes:
        centres, axes, radii: As `features_of` takes them.
        output, output_bias: They give a direction, and last a severity, which is negative for a clear face.
        usual: The mean estimate of clear faces. It is subtracted, so that on average they share nothing.
        sizes: The steepness; the height, whose square is what a severe fault adds to a score; the scale of
            the impostors' tail in those scores; the squared length at which an estimate is halved, so that
            clear faces' noise counts for little; and how many such scales the threshold would have to rise
            by, to hold the worst condition.
    """

    NAME = "condition"
    STAGE = "condition"
    DOES = "lowers a score by what both faces share through an occlusion or poor image quality"

    centres: np.ndarray
    axes: np.ndarray
    radii: np.ndarray
    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray
    usual: np.ndarray
    sizes: np.ndarray

    def member(self, number: int) -> "ConditionDiscount":
        """With that network alone."""
        own = {name: array[[number]] for name, array in self.arrays().items() if name != "sizes"}
        return dataclasses.replace(self, **own)

    def with_steepness(self, steepness: float) -> "ConditionDiscount":
        return dataclasses.replace(self, sizes=np.r_[steepness, self.sizes[1:]])

    def moved_by(self, move: np.ndarray) -> "ConditionDiscount":
        """For embeddings to which that has been added."""
        return dataclasses.replace(self, centres=self.centres + move)

    def with_shortfall(self, rise: float) -> "ConditionDiscount":
        """The threshold would hold every condition after this `rise`."""
        return dataclasses.replace(self, sizes=np.r_[self.sizes[:-1], max(rise, 0) / self.sizes[2]])

    @property
    def shortfall(self) -> float:
        return float(self.sizes[-1] * self.sizes[2])

    @property
    def allowance(self) -> float:
        """A lower product of two faces' `shared` vectors is no sign of a condition."""
        return float(_ALLOWANCE * self.sizes[2])

    @property
    def highest_product(self) -> float:
        return float(_SATURATION * self.sizes[1]) ** 2

    def beyond_allowance(self, products: Rows, ops: Ops = NUMPY) -> Rows:
        return ops.maximum(products - self.allowance, 0.0)

    def for_scores(self, tail_scale: float) -> "ConditionDiscount":
        """The same discount, after other parts."""
        steepness, height, own_scale, *others = self.sizes.tolist()
        height *= (tail_scale / own_scale) ** 0.5
        return dataclasses.replace(self, sizes=np.array([steepness, height, tail_scale, *others]))

    def estimates(self, embeddings: Rows, ops: Ops = NUMPY) -> Rows:
        outputs = []
        for each in range(len(self.centres)):
            frame = self.centres[each], self.axes[each], float(self.radii[each])
            hidden = features_of(embeddings, *frame, ops) @ self.hidden[each] + self.hidden_bias[each]
            outputs.append(ops.maximum(hidden, 0.0) @ self.output[each] + self.output_bias[each])
        mean = sum(outputs[1:], outputs[0]) / float(len(outputs))
        floors = np.full(self.output.shape[2], _NO_FLOOR, np.float32)
        floors[-1] = 0  # Only the severity has one.
        return ops.maximum(mean, floors) - self.usual.mean(axis=0)

    def shared(self, estimates: Rows, ops: Ops = NUMPY) -> Rows:
        steepness, height, _, noise, _ = self.sizes.tolist()
        squares = ops.row_sum(estimates * estimates)
        steep = estimates * (squares / (squares + noise)) * steepness
        return steep / ops.sqrt(ops.row_sum(steep * steep) / _SATURATION**2 + 1.0) * height

    def __call__(self, faces: RemediedFaces, ops: Ops = NUMPY) -> RemediedFaces:
        shared = self.shared(self.estimates(faces.embedding, ops), ops)
        # An offset of zero gives the probe and the gallery vectors the column that tells them apart.
        return faces._replace(shared=shared).with_offset(ops.row_sum(shared) * 0.0)
