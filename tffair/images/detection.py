"""Face detectors that are ONNX files: YuNet, and insightface's SCRFD."""

import contextlib
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tffair.errors import InputError
from tffair.runtime import ProviderSettings, open_session

_STRIDES = (8, 16, 32)  # Of both networks' grids.
_SMALL_FILE = 2**22  # YuNet and the small SCRFDs, which take a few milliseconds.
SCALING = (127.5, 128.0)  # The mean and the deviation of the grey levels, as SCRFD and MTCNN were trained.
MOST_OVERLAP = 0.3  # YuNet's usual limit for non-maximum suppression.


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
    masked, with the benchmark of the guards. `orientation` defines a face's support.

    Attributes:
        sure_score: A face with this score is upright, and no turn is tried. At most about one in 1,000
            faces that lie another way reaches it.
        likely_score, thumbnail_lead: Nor is one tried for a face with this score whose thumbnail has this
            much more support upright than turned. That skips about one in 4,000 turns that are needed.
        least_support: What the face in another turn needs.
        least_lead: How far its support must exceed that of the face in the photograph as it is.
        strong_support: With this, half that lead is enough. No wrong turn that won had more than 1.25.
    """

    sure_score: float
    likely_score: float
    thumbnail_lead: float
    least_support: float
    least_lead: float
    strong_support: float = math.inf


def scaled(pixels: np.ndarray) -> np.ndarray:
    mean, std = SCALING
    return (pixels - mean) / std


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
        self._input = session.get_inputs()[0].name
        self.fixed_size = [side if isinstance(side, int) else 0 for side in session.get_inputs()[0].shape[2:]]

    def __call__(self, image: Image.Image) -> Detections:
        height = self.fixed_size[0] or _whole_cells(image.height)
        width = self.fixed_size[1] or _whole_cells(image.width)
        shrinking = max(image.height / height, image.width / width, 1)
        if shrinking > 1:
            image = image.resize([max(int(side / shrinking), 1) for side in image.size])
        canvas = np.zeros((1, 3, height, width), np.float32)
        canvas[0, :, : image.height, : image.width] = np.asarray(image).transpose(2, 0, 1)

        likely = self._propose(canvas, _cells(height, width))
        found = likely.take(distinct_boxes(likely.boxes, likely.scores, MOST_OVERLAP))
        return Detections(found.scores, found.boxes * shrinking, found.points * shrinking)

    def _propose(self, canvas: np.ndarray, cells: np.ndarray) -> Detections:
        """Those that reach the lowest score. The `canvas` has RGB grey levels [1, 3, H, W]."""
        raise NotImplementedError

    def takes_any_size(self) -> bool:
        """Whether its outputs follow the size of its input."""
        try:
            proposals = [
                sum(output.size for output in self._session.run(None, {self._input: canvas}))
                for canvas in (np.zeros((1, 3, 32, 64), np.float32), np.zeros((1, 3, 96, 64), np.float32))
            ]
        except Exception:  # ONNX Runtime's errors have no base class of their own.
            return False
        return proposals[1] == 3 * proposals[0]


def _whole_cells(side: int) -> int:
    return math.ceil(side / _STRIDES[-1]) * _STRIDES[-1]


@functools.lru_cache(maxsize=32)
def _cells(height: int, width: int) -> np.ndarray:
    """Each cell's x, y and stride [cells, 3], in pixels. They run grid by grid, and row by row."""
    grids = []
    for stride in _STRIDES:
        y, x = np.mgrid[0:height:stride, 0:width:stride].reshape(2, -1)
        grids.append(np.column_stack([x, y, np.full_like(x, stride)]))
    return np.vstack(grids)


def _joined(outputs: Sequence[np.ndarray], width: int) -> np.ndarray:
    """The three grids' rows."""
    return np.concatenate([output.reshape(-1, width) for output in outputs])


class YuNet(_OneStage):
    LOWEST_SCORE = 0.6  # Its usual default.
    TURN_LIMITS = TurnLimits(
        sure_score=0.92,
        likely_score=0.85,
        thumbnail_lead=0.4,
        least_support=0.6,
        least_lead=0.3,
        strong_support=1.4,
    )
    OUTPUTS = tuple(f"{kind}_{stride}" for kind in ("cls", "obj", "bbox", "kps") for stride in _STRIDES)

    def _propose(self, canvas: np.ndarray, cells: np.ndarray) -> Detections:
        outputs = self._session.run(self.OUTPUTS, {self._input: np.ascontiguousarray(canvas[:, ::-1])})
        scores = np.sqrt(_joined(outputs[:3], 1).clip(0, 1) * _joined(outputs[3:6], 1).clip(0, 1)).ravel()
        rows = np.flatnonzero(scores >= self.LOWEST_SCORE)
        corners, strides = cells[rows, :2], cells[rows, 2:]
        box = _joined(outputs[6:9], 4)[rows]
        centres = corners + strides * box[:, :2]
        half_sizes = strides * np.exp(box[:, 2:].clip(max=10)) / 2
        boxes = np.hstack([centres - half_sizes, centres + half_sizes])
        offsets = strides * _joined(outputs[9:], 10)[rows]
        return Detections(scores[rows], boxes, corners[:, None] + offsets.reshape(-1, 5, 2))


class Scrfd(_OneStage):
    """Its outputs are the three strides' scores, then their boxes, and then their landmarks."""

    LOWEST_SCORE = 0.5  # Its usual default.
    TURN_LIMITS = TurnLimits(
        sure_score=0.81, likely_score=0.5, thumbnail_lead=0.2, least_support=0.25, least_lead=0.25
    )
    OUTPUT_WIDTHS = (1, 1, 1, 4, 4, 4, 10, 10, 10)

    def _propose(self, canvas: np.ndarray, cells: np.ndarray) -> Detections:
        outputs = self._session.run(None, {self._input: scaled(canvas)})
        scores = _joined(outputs[:3], 1).ravel()
        rows = np.flatnonzero(scores >= self.LOWEST_SCORE)
        anchors_a_cell = len(scores) // len(cells)
        own_cells = cells[rows // anchors_a_cell]
        anchors, strides = own_cells[:, :2], own_cells[:, 2:]
        to_sides = strides * _joined(outputs[3:6], 4)[rows]
        boxes = np.hstack([anchors - to_sides[:, :2], anchors + to_sides[:, 2:]])
        offsets = strides * _joined(outputs[6:], 10)[rows]
        return Detections(scores[rows], boxes, anchors[:, None] + offsets.reshape(-1, 5, 2))


def read_detector(file: Path, runtime: ProviderSettings) -> Detector:
    """A file that states an input size runs at each image's own, if its network allows that."""
    if not file.is_file():
        raise InputError(f"--detector={file} is not a file. Give YuNet or SCRFD as an ONNX file.")
    if file.stat().st_size < _SMALL_FILE:
        runtime = on_one_thread(runtime)
    session = open_session(file, runtime)
    kind = _kind_of(session.get_outputs(), file)
    detector = kind(session)
    if any(detector.fixed_size):
        with contextlib.suppress(InputError):
            resizable = kind(open_session(_without_sizes(file), runtime))
            if resizable.takes_any_size():
                return resizable
    return detector


def on_one_thread(runtime: ProviderSettings) -> ProviderSettings:
    """A small network gains little from more, and the other cores have photographs of their own."""
    return ProviderSettings(provider=runtime.provider, threads=1)


def _kind_of(outputs: Sequence[Any], file: Path) -> type[_OneStage]:
    if set(YuNet.OUTPUTS) <= {output.name for output in outputs}:
        return YuNet
    if tuple(output.shape[-1] for output in outputs if output.shape) == Scrfd.OUTPUT_WIDTHS:
        return Scrfd
    raise InputError(
        f"--detector={file} is neither YuNet, from 2023 or later, nor an SCRFD that gives landmarks. "
        f"Its outputs are: {', '.join(output.name for output in outputs)}."
    )


def _without_sizes(file: Path) -> bytes:
    import onnx  # Other files do without it, and start sooner.

    model = onnx.load(file, "protobuf")
    for side, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "HW", strict=False):
        side.dim_param = name
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    model.graph.ClearField("value_info")
    return model.SerializeToString()
