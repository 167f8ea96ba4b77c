"""Synthetic miniatures of the papers' data sets, laid out as we understand their downloads to be."""

import io
import pickle

import numpy as np
import pandas as pd
from PIL import Image

from tests.data.test_containers import record, write
from tests.data.test_templates import write_ijb_a, write_ijb_c
from tests.images.test_detectors import blank_yunet_outputs, write_constant
from tffair.data.crop_format import TEMPLATE
from tffair.data.synthetic.drawing import draw_photos
from tffair.data.synthetic.people import draw_person

RACES = ("Caucasian", "Indian", "Asian", "African")
_SIDE = 176
_CORNER = 32


def faces(rng, count, group=0):
    """One person's crops."""
    drawn = draw_photos(draw_person(group, 1.0, count, rng), 28, rng)
    return [Image.fromarray(pixels).resize((112, 112)) for pixels in drawn]


def save(face, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    face.save(file, "PNG" if file.suffix == ".png" else "JPEG")


def photograph(rng, files, group=0):
    """One person, in the middle of each picture."""
    for file, face in zip(files, faces(rng, len(files), group), strict=True):
        picture = Image.new("RGB", (_SIDE, _SIDE), "grey")
        picture.paste(face, (_CORNER, _CORNER))
        save(picture, file)


def detector(file):
    """A YuNet that finds the face where `photograph` puts it."""
    outputs = blank_yunet_outputs()
    cell = _SIDE / 4
    outputs["cls_16"][0, 0] = outputs["obj_16"][0, 0] = 1
    outputs["bbox_16"][0, 0] = [2, 2, *np.log([112 / cell] * 2)]
    outputs["kps_16"][0, 0] = (TEMPLATE + _CORNER).ravel() / cell
    return write_constant(file, outputs, [1, 3, 64, 64])


def _pair_lines(rng, names):
    """LFW's form, in ten folds of two pairs of each kind."""
    lines = []
    for same in [True, True, False, False] * 10:
        one, other = rng.choice(names, 2, replace=False)
        i, j = 1 + rng.choice(3, 2, replace=False)
        lines.append(f"{one}\t{i}\t{j}\n" if same else f"{one}\t{i}\t{other}\t{j}\n")
    return "".join(lines)


def rfw(root, rng):
    """As in the real one, a name recurs across races."""
    points = "\t".join(map(str, (TEMPLATE + _CORNER).ravel()))
    for group, race in enumerate(RACES):
        names = ["m.0both", *(f"m.0t{group}{person}" for person in range(4))]
        landmarks = []
        for label, name in enumerate(names):
            files = [f"test/data/{race}/{name}/{name}_{shot:04d}.jpg" for shot in (1, 2, 3)]
            photograph(rng, [root / file for file in files], group)
            landmarks += [f"/{file}\t{label}\t{points}\n" for file in files]
        (lists := root / "test/txts" / race).mkdir(parents=True)
        (lists / f"{race}_lmk.txt").write_text("".join(landmarks))
        (lists / f"{race}_pairs.txt").write_text(_pair_lines(rng, names))


def bupt(root, rng, sizes):
    for group, (race, size) in enumerate(zip(RACES, sizes, strict=True)):
        for person in range(size):
            photograph(rng, [root / race / f"m.0b{group}{person}/{n}-FaceId-0.jpg" for n in (0, 1)], group)


def ms1m(root, rng):
    def encoded(face):
        face.save(buffer := io.BytesIO(), "JPEG")
        return buffer.getvalue()

    root.mkdir()
    records = [record(person, encoded(face)) for person in range(40) for face in faces(rng, 2, person % 4)]
    write(root, dict(enumerate(records)))
    same = [True, False] * 10
    pairs = [faces(rng, 2) if is_same else faces(rng, 1) + faces(rng, 1) for is_same in same]
    (root / "lfw.bin").write_bytes(pickle.dumps(([encoded(face) for pair in pairs for face in pair], same)))
    groups = pd.DataFrame({"identity": range(40), "group": RACES * 10})
    groups.to_csv(root.with_name("ms1m-groups.csv"), index=False)


def ijb(root, rng, is_a):
    """Thirty people, with three templates each."""
    shots = 4 if is_a else 1
    row = np.arange(90 * shots)
    table = pd.DataFrame({"template": 100 + row // shots, "identity": row // (3 * shots), "media": row})
    (write_ijb_a if is_a else write_ijb_c)(root, table.assign(quality=1))
    for number, face in enumerate(face for _ in range(30) for face in faces(rng, 3 * shots)):
        if is_a:  # Its boxes are 24 pixels high.
            save(face.resize((28, 28)), root / f"img/{number}.png")
        else:
            save(face, root / f"loose_crop/{number + 1}.jpg")


def by_names(root, rng, people, pattern):
    """Each person at three ages."""
    for person in range(people):
        name = f"Made_Up{chr(65 + person % 26)}{chr(97 + person // 26)}"
        ages = np.sort(rng.choice(range(16, 70), 3, replace=False))
        files = [pattern.format(number=person, name=name, age=age, shot=n) for n, age in enumerate(ages, 1)]
        photograph(rng, [root / file for file in files])


def lfw(root, rng):
    by_names(root, rng, 5, "{name}/{name}_{shot:04d}.jpg")
    names = sorted(folder.name for folder in root.iterdir())
    (root / "pairs.txt").write_text("10\t2\n" + _pair_lines(rng, names))


def cacd_vs(root, rng):
    rows = []
    for pair in range(20):
        files = [root / f"{pair:04d}_{side}.jpg" for side in (0, 1)]
        for own in [files] if pair % 2 else [files[:1], files[1:]]:
            photograph(rng, own)
        rows.append(f"{files[0].name},{files[1].name},{pair % 2}\n")
    root.with_name("cacd-vs-pairs.csv").write_text("".join(rows))


def megaface(root, rng):
    by_names(root, rng, 4, "10{number}/10{number}5@N00/{age}_0.jpg")


# By the folder that the guide names, how to draw it.
DOWNLOADS = {
    "RFW": rfw,
    "BUPT-Balancedface": lambda root, rng: bupt(root / "images/race_per_7000", rng, [40] * 4),
    "BUPT-Globalface": lambda root, rng: bupt(root / "images/race_unbalance", rng, [60, 40, 50, 38]),
    "ms1m": ms1m,
    "IJB-A": lambda root, rng: ijb(root, rng, is_a=True),
    "IJBC": lambda root, rng: ijb(root, rng, is_a=False),
    "CACD2000": lambda root, rng: by_names(root, rng, 50, "{age}_{name}_{shot:04d}.jpg"),
    "FGNET/images": lambda root, rng: by_names(root, rng, 5, "{number:03d}A{age}.JPG"),
    "MORPH": lambda root, rng: by_names(root, rng, 8, "Album2/{number:06d}_{shot}M{age}.JPG"),
    "CACD_VS": cacd_vs,
    "lfw": lfw,
    "MegaFace1": megaface,
    "MegaFace2": megaface,
}
