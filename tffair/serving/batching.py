"""Lets requests that arrive together share the encoder's work.

MLServer's own batcher joins requests before anything has checked them. One bad request would fail the others,
and one with a wrong shape would shift their rows. So faces are joined here, once they have passed the guards.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np

from tffair.inference.encoders import Encoder, Groups


class BatchedEncoder(Encoder):
    """The thread that gets the encoder embeds all the faces that are waiting. It never waits for more."""

    def __init__(self, encoder: Encoder, most_faces: int) -> None:
        self.size = encoder.size
        self._encoder = encoder
        self._most_faces = most_faces
        self._waiting: list[tuple[Sequence[np.ndarray], Future]] = []
        self._running = threading.Lock()

    def embed(self, faces: Sequence[np.ndarray], groups: Groups = None) -> np.ndarray:
        reply: Future[np.ndarray] = Future()
        self._waiting.append((faces, reply))
        with self._running:
            while not reply.done():
                self._answer(self._next_batch())
        return reply.result()

    def _next_batch(self) -> list[tuple[Sequence[np.ndarray], Future]]:
        batch = [self._waiting.pop(0)]
        count = len(batch[0][0])
        while self._waiting and count + len(self._waiting[0][0]) <= self._most_faces:
            batch.append(self._waiting.pop(0))
            count += len(batch[-1][0])
        return batch

    def _answer(self, batch: Sequence[tuple[Sequence[np.ndarray], Future]]) -> None:
        try:
            rows = self._encoder.embed([face for faces, _ in batch for face in faces])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:  # Only the request that causes it should fail.
                for request in batch:
                    self._answer([request])
            return
        ends = np.cumsum([len(faces) for faces, _ in batch])
        for (_, reply), own in zip(batch, np.split(rows, ends[:-1]), strict=True):
            reply.set_result(own)
