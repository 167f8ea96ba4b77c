"""Draws a person's photographs, all at once, as layers of soft-edged shapes.

Coordinates run from -1 to 1 across the frame, x to the right and y down. The proportions are choices.
"""

import numpy as np

from tffair.data.synthetic.people import PATCHES, TRAITS, Photos

# Pastels that no real skin has, so that nobody reads a real group into them.
_SKIN = np.array([[0.62, 0.72, 0.74], [0.72, 0.65, 0.76], [0.65, 0.74, 0.62], [0.64, 0.66, 0.79]], np.float32)


class _Canvas:
    """Planes [3, n, size, size] of colour."""

    def __init__(self, background: np.ndarray, size: int) -> None:
        self.planes = background
        self._sharpness = size / 2.5

    def ellipse(
        self, x: np.ndarray, y: np.ndarray, width: np.ndarray, height: np.ndarray | float
    ) -> np.ndarray:
        """Coverage of the ellipse with these half-axes about the origin, with an edge one pixel soft."""
        inside = 1 - np.sqrt(np.square(x / width) + np.square(y / height))
        return np.clip(0.5 + inside * (np.minimum(width, height) * self._sharpness), 0, 1)

    def paint(self, cover: np.ndarray, colour: np.ndarray) -> None:
        self.planes += cover * (colour - self.planes)

    def darken(self, amount: np.ndarray) -> None:
        self.planes *= 1 - amount


def _rgb(red: float, green: float, blue: float) -> np.ndarray:
    return np.array([red, green, blue], np.float32)[:, None, None, None]


class _Sitting:
    """The state of one drawing. Each per-photograph number has the shape [n, 1, 1]."""

    def __init__(self, photos: Photos, size: int, rng: np.random.Generator) -> None:
        self.photos = photos
        self.rng = rng
        self.trait = dict(zip(TRAITS, np.clip(photos.traits, -3, 3).T[:, :, None, None], strict=True))
        age = photos.age.astype(np.float32)[:, None, None]
        self.child = np.exp(-age / 11)
        self.old = np.clip((age - 22) / 50, 0, 1)

        axis = (np.arange(size, dtype=np.float32) + 0.5) * 2 / size - 1
        across, down = axis[None, None, :], axis[None, :, None]
        roll = self.chance(0.06)
        zoom = 1 + self.chance(0.025)
        self.x = zoom * (across * np.cos(roll) + down * np.sin(roll)) + self.chance(0.025)
        self.y = zoom * (down * np.cos(roll) - across * np.sin(roll)) + self.chance(0.025)
        self.canvas = _Canvas(0.5 + self.chance(0.12, 3) + self.chance(0.12) * (1 + across + down), size)

        self.width = 0.72 + 0.045 * self.trait["face_width"] + 0.06 * self.child + 0.03 * self.old
        self.length = 0.9 + 0.04 * self.trait["face_length"] - 0.13 * self.child + 0.03 * self.old
        # Features lie on a dome, so a turn of the head moves the nose more than the cheeks.
        self.dome = np.sqrt(np.clip(1 - np.square(self.x / self.width) - 0.6 * np.square(self.y), 0.02, 1))
        yaw = np.radians(photos.yaw).astype(np.float32)[:, None, None]
        self.u = (self.x - 0.5 * np.sin(yaw) * self.dome) / np.cos(yaw)
        self.v = self.y - self.chance(0.03) * self.dome
        self.side = np.abs(self.u)

    def chance(self, deviation: float, *planes: int) -> np.ndarray:
        return deviation * self.rng.standard_normal((*planes, len(self.photos.age), 1, 1), np.float32)

    def head(self) -> None:
        trait = self.trait
        canvas = self.canvas
        skin = _rgb(*_SKIN[self.photos.group]) + 0.035 * trait["tone"] + _rgb(0.02, 0, -0.02) * trait["hue"]
        skin = skin + 0.06 * self.child - _rgb(0.03, 0.05, 0.09) * self.old
        hair = 0.24 + 0.06 * trait["hair_shade"] + self.chance(0.04, 3)
        self.hair = hair + (0.8 - hair) * np.square(self.old)

        canvas.paint(
            canvas.ellipse(self.x, self.y + 0.3, self.width + 0.12 + self.chance(0.03), 0.75), self.hair
        )
        ears = 0.17 + 0.03 * trait["ears"] + 0.04 * self.old
        canvas.paint(canvas.ellipse(np.abs(self.x) - self.width, self.y + 0.05, ears / 2, ears), 0.9 * skin)
        taper = 0.22 + 0.09 * trait["jaw"] - 0.1 * self.child - 0.25 * self.old
        self.face = canvas.ellipse(
            self.x * (1 + taper * np.maximum(self.y, 0)), self.y, self.width, self.length
        )
        canvas.paint(self.face, skin)
        hairline = -0.66 + 0.05 * trait["hairline"] - 0.17 * self.old + self.chance(0.03)
        fringe = hairline + 0.3 * np.square(self.u) + self.chance(0.1) * self.u - self.v
        self.fringe = self.face * np.clip(0.5 + 12 * fringe, 0, 1)

    def skin(self) -> None:
        """The person's own pattern of light and dark patches, then the lines and spots of age."""
        texture = np.zeros_like(self.u)
        for patch in range(PATCHES):
            row, column = divmod(patch, 3)
            wave = np.cos(3.2 * column * self.u + row) * np.cos(2.6 * (1 + row) * self.v)
            texture += self.photos.patches[:, patch, None, None] * wave

        def squared(offset: np.ndarray, width: float) -> np.ndarray:
            return np.square(offset / width)

        lines = np.square(np.cos(19 * self.v))
        forehead = lines * np.exp(-squared(self.v + 0.58, 0.14))
        folds = np.exp(-squared(self.side - 0.1 - 0.55 * self.v, 0.04) - squared(self.v - 0.4, 0.2))
        bags = np.exp(-squared(self.side - 0.32, 0.13) - squared(self.v + 0.03, 0.04))
        spots = 0.2 * self.rng.standard_normal(self.u.shape, np.float32)
        self.canvas.darken(self.face * (0.028 * texture + 0.3 * self.old * (forehead + folds + bags + spots)))
        self.canvas.paint(self.fringe, self.hair)

    def eyes(self) -> None:
        trait = self.trait
        canvas = self.canvas
        x = self.side - (0.31 + 0.028 * trait["eye_gap"])
        y = self.v - (-0.2 + 0.028 * trait["eye_height"] + 0.14 * self.child)
        width = 0.135 + 0.016 * trait["eye_size"] + 0.02 * self.child
        height = width * (0.52 + 0.07 * trait["eye_shape"] + 0.25 * self.child - 0.14 * self.old)
        eye = canvas.ellipse(x, y - (0.12 * trait["eye_tilt"] + 0.15 * self.old) * x, width, height)
        canvas.paint(eye, _rgb(0.95, 0.95, 0.95))
        iris = canvas.ellipse(x - self.chance(0.015) * np.sign(self.u), y, 0.45 * width, 0.45 * width)
        canvas.paint(eye * iris, 0.22 + _rgb(-0.03, 0.04, 0.07) * trait["iris"])

        y = y + 0.18 + 0.022 * trait["brow_height"] - 0.03 * self.old + self.chance(0.01)
        y = y - 0.12 * trait["brow_tilt"] * x - 1.2 * np.square(x)
        weight = 0.036 + 0.008 * trait["brow_weight"]
        brow = canvas.ellipse(x, y, 0.17 + 0.022 * trait["brow_length"], weight)
        canvas.paint(brow * (1 - 0.6 * self.child), 0.8 * self.hair)

    def nose_and_mouth(self) -> None:
        trait = self.trait
        canvas = self.canvas
        tip = 0.2 + 0.032 * trait["nose_length"] + 0.04 * self.old
        width = (0.125 + 0.02 * trait["nose_width"]) * (1 - 0.35 * self.child + 0.2 * self.old)
        canvas.darken(0.1 * canvas.ellipse(self.u, self.v - tip + 0.16, 0.4 * width, 0.2))
        canvas.darken(0.35 * canvas.ellipse(self.u, self.v - tip, width, 0.4 * width))

        smile = self.chance(0.6) + 0.2 - 0.5 * self.old
        y = self.v - (0.52 + 0.03 * trait["mouth_height"] - 0.08 * self.child) + smile * np.square(self.u)
        width = (0.24 + 0.032 * trait["mouth_width"]) * (1 - 0.25 * self.child) + 0.015 * smile
        lips = (0.072 + 0.014 * trait["lips"]) * (1 - 0.4 * self.old)
        canvas.paint(
            canvas.ellipse(self.u, y, width, lips), _rgb(0.55, 0.33, 0.42) + 0.05 * trait["lip_shade"]
        )
        canvas.darken(0.5 * canvas.ellipse(self.u, y, width, 0.012 + np.abs(self.chance(0.015))))

    def expose(self) -> np.ndarray:
        """Adds directional light, exposure, a colour cast and sensor noise."""
        light = 0.8 + 0.2 * self.dome + self.chance(0.14) * self.x + self.chance(0.07) * self.y
        planes = self.canvas.planes * light * (1 + self.chance(0.09) + self.chance(0.03, 3))
        planes += (0.015 + np.abs(self.chance(0.025))) * self.rng.standard_normal(planes.shape, np.float32)
        return np.moveaxis(np.clip(255 * planes + 0.5, 0, 255).astype(np.uint8), 0, -1)


def draw_photos(photos: Photos, size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns uint8 RGB images [n, size, size, 3]."""
    sitting = _Sitting(photos, size, rng)
    sitting.head()
    sitting.skin()
    sitting.eyes()
    sitting.nose_and_mouth()
    return sitting.expose()
