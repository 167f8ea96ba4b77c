"""Face detectors that are ONNX files: YuNet, and insightface's SCRFD."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tffair.errors import InputError
from tffair.runtime import RuntimeSettings, open_session

_STRIDES = (8, 16, 32)
MOST_OVERLAP = 0.3


class Detections(NamedTuple):
    """`boxes` [N, 4] run from left, top to right, bottom. `points` [N, 5, 2] are the landmarks."""

    scores: np.ndarray
    boxes: np.ndarray
    points: np.ndarray

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(self.scores[rows], self.boxes[rows], self.points[rows])

    def upright(self) -> "Detections":
        """Those whose landmarks lean by less than 45 degrees."""
        eyes_to_mouth = self.points[:, 3:].mean(axis=1) - self.points[:, :2].mean(axis=1)
        return self.take(eyes_to_mouth[:, 1] > np.abs(eyes_to_mouth[:, 0]))

    def best_score(self) -> float:
        return float(self.scores.max(initial=0))


class TurnLimits(NamedTuple):
    """When a photograph is turned. Each detector's were chosen on BFW's train and val people, half of them
    masked, by `benchmarks.guard_results --people=train`. `orientation` defines a face's support.

    Attributes:
        sure_score: A face with this score is upright, and no turn is tried. At most about one in 1,000
            faces that lie another way reaches it.
        least_support: What the face in another turn needs.
        least_lead: How far its support must exceed that of the face in the photograph as it is.
        strong_support: With this, half that lead is enough. No wrong turn that won had more than 1.25.
    """

    sure_score: float
    least_support: float
    least_lead: float
    strong_support: float = math.inf


def distinct_boxes(boxes: np.ndarray, scores: np.ndarray, most_overlap: float) -> np.ndarray:
    """The rows that non-maximum suppression keeps, best first. Overlap is a share of the smaller box."""
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    waiting = np.argsort(-scores, kind="stable")
    kept = []
    while len(waiting):
        best = waiting[0]
        others = waiting[1:]
        kept.append(best)
        starts = np.maximum(boxes[best, :2], boxes[others, :2])
        ends = np.minimum(boxes[best, 2:], boxes[others, 2:])
        shared = np.prod((ends - starts).clip(0), axis=1)
        waiting = others[shared <= most_overlap * np.minimum(areas[best], areas[others])]
    return np.array(kept, int)


class Detector:
    """Finds faces that are roughly upright."""

    LOWEST_SCORE: float
    TURN_LIMITS: TurnLimits

    def __call__(self, image: Image.Image) -> Detections:
        raise NotImplementedError


class _OneStage(Detector):
    """A network that proposes faces at each cell of three grids. A fixed input size is filled with black."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._input = session.get_inputs()[0]

    def __call__(self, image: Image.Image) -> Detections:
        fixed_height, fixed_width = (side if isinstance(side, int) else 0 for side in self._input.shape[2:])
        height = fixed_height or _whole_cells(image.height)
        width = fixed_width or _whole_cells(image.width)
        shrinking = max(image.height / height, image.width / width, 1)
        if shrinking > 1:
            image = image.resize([max(int(side / shrinking), 1) for side in image.size])
        canvas = np.zeros((1, 3, height, width), np.float32)
        canvas[0, :, : image.height, : image.width] = np.asarray(image).transpose(2, 0, 1)

        grids = [self._cell_corners(height, width, stride) for stride in _STRIDES]
        proposals = Detections(*map(np.concatenate, zip(*self._propose(canvas, grids), strict=True)))
        likely = proposals.take(proposals.scores >= self.LOWEST_SCORE)
        found = likely.take(distinct_boxes(likely.boxes, likely.scores, MOST_OVERLAP))
        return Detections(found.scores, found.boxes * shrinking, found.points * shrinking)

    @staticmethod
    def _cell_corners(height: int, width: int, stride: int) -> np.ndarray:
        """[cells, 2], as x and y in pixels, row by row."""
        y, x = np.mgrid[0:height:stride, 0:width:stride]
        return np.stack([x.ravel(), y.ravel()], axis=1)

    def _propose(self, canvas: np.ndarray, grids: Sequence[np.ndarray]) -> list[Detections]:
        """For each stride. The `canvas` has RGB grey levels [1, 3, H, W]."""
        raise NotImplementedError


def _whole_cells(side: int) -> int:
    return -(-side // _STRIDES[-1]) * _STRIDES[-1]


class YuNet(_OneStage):
    LOWEST_SCORE = 0.6
    TURN_LIMITS = TurnLimits(sure_score=0.92, least_support=0.6, least_lead=0.3, strong_support=1.4)
    OUTPUTS = tuple(f"{kind}_{stride}" for stride in _STRIDES for kind in ("cls", "obj", "bbox", "kps"))

    def _propose(self, canvas: np.ndarray, grids: Sequence[np.ndarray]) -> list[Detections]:
        bgr = np.ascontiguousarray(canvas[:, ::-1])
        outputs = dict(
            zip(self.OUTPUTS, self._session.run(self.OUTPUTS, {self._input.name: bgr}), strict=True)
        )
        proposals = []
        for stride, corners in zip(_STRIDES, grids, strict=True):
            scores = np.sqrt(outputs[f"cls_{stride}"].clip(0, 1) * outputs[f"obj_{stride}"].clip(0, 1))
            box = outputs[f"bbox_{stride}"][0]
            centres = corners + stride * box[:, :2]
            half_sizes = stride * np.exp(box[:, 2:].clip(max=10)) / 2
            boxes = np.hstack([centres - half_sizes, centres + half_sizes])
            points = corners[:, None] + stride * outputs[f"kps_{stride}"].reshape(-1, 5, 2)
            proposals.append(Detections(scores.ravel(), boxes, points))
        return proposals


class Scrfd(_OneStage):
    """Its outputs are the three strides' scores, then their boxes, and then their landmarks."""

    LOWEST_SCORE = 0.5
    TURN_LIMITS = TurnLimits(sure_score=0.81, least_support=0.25, least_lead=0.25)
    OUTPUT_WIDTHS = (1, 1, 1, 4, 4, 4, 10, 10, 10)

    def _propose(self, canvas: np.ndarray, grids: Sequence[np.ndarray]) -> list[Detections]:
        outputs = self._session.run(None, {self._input.name: (canvas - 127.5) / 128})
        proposals = []
        for level, (stride, cells) in enumerate(zip(_STRIDES, grids, strict=True)):
            scores, distances, offsets = outputs[level::3]
            anchors = np.repeat(cells, scores.size // len(cells), axis=0)
            to_sides = stride * distances.reshape(-1, 4)
            boxes = np.hstack([anchors - to_sides[:, :2], anchors + to_sides[:, 2:]])
            points = anchors[:, None] + stride * offsets.reshape(-1, 5, 2)
            proposals.append(Detections(scores.ravel(), boxes, points))
        return proposals


def read_detector(file: Path, runtime: RuntimeSettings) -> Detector:
    """The outputs say which kind it is."""
    if not file.is_file():
        raise InputError(f"--detector={file} is not a file. Give YuNet or SCRFD as an ONNX file.")
    session = open_session(file, runtime)
    outputs = session.get_outputs()
    if set(YuNet.OUTPUTS) <= {output.name for output in outputs}:
        return YuNet(session)
    if tuple(output.shape[-1] for output in outputs if output.shape) == Scrfd.OUTPUT_WIDTHS:
        return Scrfd(session)
    raise InputError(
        f"--detector={file} is neither YuNet, from 2023 or later, nor an SCRFD that gives landmarks. "
        f"Its outputs are: {', '.join(output.name for output in outputs)}."
    )
