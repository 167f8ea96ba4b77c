"""Draws a person's photographs, all at once, as layers of soft-edged shapes.

Coordinates run from -1 to 1 across the frame, x to the right and y down. The proportions are choices.
"""

import numpy as np

from tffair.data.synthetic.people import PATCHES, TRAITS, Photos

# Pastels that no real skin has, so that nobody reads a real group into them.
_SKIN = np.array([[0.62, 0.72, 0.74], [0.72, 0.65, 0.76], [0.65, 0.74, 0.62], [0.64, 0.66, 0.79]], np.float32)


def _rgb(red: float, green: float, blue: float) -> np.ndarray:
    return np.array([red, green, blue], np.float32)[:, None, None, None]


class _Portraits:
    """One drawing: `planes` [3, n, size, size] of colour, and numbers [n, 1, 1] for each photograph."""

    def __init__(self, photos: Photos, size: int, rng: np.random.Generator) -> None:
        self.photos = photos
        self.rng = rng
        self.trait = dict(zip(TRAITS, np.clip(photos.traits, -3, 3).T[:, :, None, None], strict=True))
        age = photos.age.astype(np.float32)[:, None, None]
        self.child = np.exp(-age / 11)
        self.old = np.clip((age - 22) / 50, 0, 1)

        axis = (np.arange(size, dtype=np.float32) + 0.5) * 2 / size - 1
        across, down = axis[None, None, :], axis[None, :, None]
        roll = self.noise(0.06)
        zoom = 1 + self.noise(0.025)
        self.x = zoom * (across * np.cos(roll) + down * np.sin(roll)) + self.noise(0.025)
        self.y = zoom * (down * np.cos(roll) - across * np.sin(roll)) + self.noise(0.025)
        self.planes = 0.5 + self.noise(0.12, 3) + self.noise(0.12) * (1 + across + down)  # The background.
        self._sharpness = size / 2.5

        self.width = 0.72 + 0.045 * self.trait["face_width"] + 0.06 * self.child + 0.03 * self.old
        self.length = 0.9 + 0.04 * self.trait["face_length"] - 0.13 * self.child + 0.03 * self.old
        # Features lie on a dome, so a turn of the head moves the nose more than the cheeks.
        self.dome = np.sqrt(np.clip(1 - np.square(self.x / self.width) - 0.6 * np.square(self.y), 0.02, 1))
        yaw = np.radians(photos.yaw).astype(np.float32)[:, None, None]
        self.u = (self.x - 0.5 * np.sin(yaw) * self.dome) / np.cos(yaw)
        self.v = self.y - self.noise(0.03) * self.dome
        self.side = np.abs(self.u)

    def noise(self, deviation: float, *planes: int) -> np.ndarray:
        return deviation * self.rng.standard_normal((*planes, len(self.photos.age), 1, 1), np.float32)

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

    def head(self) -> None:
        trait = self.trait
        skin = _rgb(*_SKIN[self.photos.group]) + 0.035 * trait["tone"] + _rgb(0.02, 0, -0.02) * trait["hue"]
        skin = skin + 0.06 * self.child - _rgb(0.03, 0.05, 0.09) * self.old
        hair = 0.24 + 0.06 * trait["hair_shade"] + self.noise(0.04, 3)
        self.hair = hair + (0.8 - hair) * np.square(self.old)

        hair_width = self.width + 0.12 + self.noise(0.03)
        self.paint(self.ellipse(self.x, self.y + 0.3, hair_width, 0.75), self.hair)
        ears = 0.17 + 0.03 * trait["ears"] + 0.04 * self.old
        self.paint(self.ellipse(np.abs(self.x) - self.width, self.y + 0.05, ears / 2, ears), 0.9 * skin)
        taper = 0.22 + 0.09 * trait["jaw"] - 0.1 * self.child - 0.25 * self.old
        tapered_x = self.x * (1 + taper * np.maximum(self.y, 0))
        self.face = self.ellipse(tapered_x, self.y, self.width, self.length)
        self.paint(self.face, skin)
        hairline = -0.66 + 0.05 * trait["hairline"] - 0.17 * self.old + self.noise(0.03)
        fringe = hairline + 0.3 * np.square(self.u) + self.noise(0.1) * self.u - self.v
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
        self.darken(self.face * (0.028 * texture + 0.3 * self.old * (forehead + folds + bags + spots)))
        self.paint(self.fringe, self.hair)

    def eyes(self) -> None:
        trait = self.trait
        x = self.side - (0.31 + 0.028 * trait["eye_gap"])
        y = self.v - (-0.2 + 0.028 * trait["eye_height"] + 0.14 * self.child)
        width = 0.135 + 0.016 * trait["eye_size"] + 0.02 * self.child
        height = width * (0.52 + 0.07 * trait["eye_shape"] + 0.25 * self.child - 0.14 * self.old)
        eye = self.ellipse(x, y - (0.12 * trait["eye_tilt"] + 0.15 * self.old) * x, width, height)
        self.paint(eye, _rgb(0.95, 0.95, 0.95))
        iris = self.ellipse(x - self.noise(0.015) * np.sign(self.u), y, 0.45 * width, 0.45 * width)
        self.paint(eye * iris, 0.22 + _rgb(-0.03, 0.04, 0.07) * trait["iris"])

        y = y + 0.18 + 0.022 * trait["brow_height"] - 0.03 * self.old + self.noise(0.01)
        y = y - 0.12 * trait["brow_tilt"] * x - 1.2 * np.square(x)
        weight = 0.036 + 0.008 * trait["brow_weight"]
        brow = self.ellipse(x, y, 0.17 + 0.022 * trait["brow_length"], weight)
        self.paint(brow * (1 - 0.6 * self.child), 0.8 * self.hair)

    def nose_and_mouth(self) -> None:
        trait = self.trait
        tip = 0.2 + 0.032 * trait["nose_length"] + 0.04 * self.old
        width = (0.125 + 0.02 * trait["nose_width"]) * (1 - 0.35 * self.child + 0.2 * self.old)
        self.darken(0.1 * self.ellipse(self.u, self.v - tip + 0.16, 0.4 * width, 0.2))
        self.darken(0.35 * self.ellipse(self.u, self.v - tip, width, 0.4 * width))

        smile = self.noise(0.6) + 0.2 - 0.5 * self.old
        y = self.v - (0.52 + 0.03 * trait["mouth_height"] - 0.08 * self.child) + smile * np.square(self.u)
        width = (0.24 + 0.032 * trait["mouth_width"]) * (1 - 0.25 * self.child) + 0.015 * smile
        lips = (0.072 + 0.014 * trait["lips"]) * (1 - 0.4 * self.old)
        lip_colour = _rgb(0.55, 0.33, 0.42) + 0.05 * trait["lip_shade"]
        self.paint(self.ellipse(self.u, y, width, lips), lip_colour)
        self.darken(0.5 * self.ellipse(self.u, y, width, 0.012 + np.abs(self.noise(0.015))))

    def expose(self) -> np.ndarray:
        """Adds directional light, exposure, a colour cast and sensor noise."""
        light = 0.8 + 0.2 * self.dome + self.noise(0.14) * self.x + self.noise(0.07) * self.y
        planes = self.planes * light * (1 + self.noise(0.09) + self.noise(0.03, 3))
        planes += (0.015 + np.abs(self.noise(0.025))) * self.rng.standard_normal(planes.shape, np.float32)
        return np.moveaxis(np.clip(255 * planes + 0.5, 0, 255).astype(np.uint8), 0, -1)


def draw_photos(photos: Photos, size: int, rng: np.random.Generator) -> np.ndarray:
    """Returns uint8 RGB images [n, size, size, 3]."""
    portraits = _Portraits(photos, size, rng)
    portraits.head()
    portraits.skin()
    portraits.eyes()
    portraits.nose_and_mouth()
    return portraits.expose()
