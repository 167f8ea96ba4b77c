"""How a trained encoder's embeddings are compared, once its run has learnt the conditions of photographs.

The embeddings stay as they are, so whatever takes them still can. A pair's cosine loses

    amount = max(shared_a . shared_b - allowance, 0),

and its squared distance gains twice that. `shared` is as a remedy's `ConditionDiscount` has it. So no score
rises, and most pairs with a clear face keep the encoder's own.
"""

import base64
import io

import numpy as np

from tffair.matching.metrics import COSINE, Metric, row_blocks
from tffair.matching.remedies.base import NUMPY, Ops, Rows
from tffair.matching.remedies.conditions import ConditionDiscount


class Discounted(Metric):
    """The `discount` takes rows as the `plain` metric prepares them."""

    def __init__(self, plain: Metric, discount: ConditionDiscount) -> None:
        super().__init__(plain.name, plain.is_distance)
        self.plain = plain
        self.keeps_lengths = plain.keeps_lengths
        self.discount = discount

    def as_bytes(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **self.discount.arrays())
        return file.getvalue()

    @classmethod
    def of_bytes(cls, plain: Metric, stored: bytes) -> "Discounted":
        with np.load(io.BytesIO(stored)) as arrays:
            return cls(plain, ConditionDiscount(**arrays))

    def as_text(self) -> str:
        """For an export's metadata."""
        return base64.b64encode(self.as_bytes()).decode()

    @classmethod
    def of_text(cls, plain: Metric, stored: str) -> "Discounted":
        return cls.of_bytes(plain, base64.b64decode(stored))

    def _shared(self, rows: Rows, ops: Ops) -> Rows:
        return self.discount.shared(self.discount.estimates(rows, ops), ops)

    def _shared_by_blocks(self, rows: np.ndarray) -> np.ndarray:
        blocks = list(row_blocks(len(rows), 32 * rows.shape[1])) or [slice(0)]
        return np.vstack([self._shared(np.asarray(rows[block], np.float32), NUMPY) for block in blocks])

    def _lowered(self, shown: Rows, products: Rows, ops: Ops) -> Rows:
        """From a cosine or a distance, and the `products` of the two faces' shared vectors."""
        amounts = self.discount.beyond_allowance(products, ops)
        return ops.sqrt(shown * shown + amounts * 2.0) if self.is_distance else shown - amounts

    def _scores(self, plain: np.ndarray, products: np.ndarray) -> np.ndarray:
        return self.shown(self._lowered(self.shown(plain), products, NUMPY))

    def in_a_graph(self, one: Rows, other: Rows, ops: Ops) -> Rows:
        """A column of the pairs' scores, as users see them."""
        if self.is_distance:
            shown = ops.sqrt(ops.row_sum((one - other) * (one - other)))
        else:
            shown = ops.row_sum(one * other)
        return self._lowered(shown, ops.row_sum(self._shared(one, ops) * self._shared(other, ops)), ops)

    def prepare(self, vectors: np.ndarray) -> np.ndarray:
        return self.plain.prepare(vectors)

    def matrix(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        products = self._shared_by_blocks(rows) @ self._shared_by_blocks(columns).T
        return self._scores(self.plain.matrix(rows, columns), products)

    def rowwise(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        products = np.einsum("nd,nd->n", self._shared_by_blocks(one), self._shared_by_blocks(other))
        return self._scores(self.plain.rowwise(one, other), products)

    def of_pairs(self, embeddings: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        products = COSINE.of_pairs(self._shared_by_blocks(embeddings), first, second)
        return self._scores(self.plain.of_pairs(embeddings, first, second), products)

    def score_range(self, embeddings: np.ndarray) -> tuple[float, float]:
        low, high = self.plain.score_range(embeddings)
        return float(self._scores(np.array(low), np.array(self.discount.highest_product))), high
