import pandas as pd
import pytest
from filelock import FileLock
from PIL import Image

import tffair
from tests.debiasing.blots import photographs, save_encoder


@pytest.fixture(scope="session")
def site(shared_folder):
    """Labelled crops, the encoder a.onnx, and its debias run."""
    folder = shared_folder / "site"
    with FileLock(shared_folder / "site.lock"):
        if not (folder / "run").exists():
            (folder / "photos").mkdir(parents=True, exist_ok=True)
            for number, pixels in enumerate(photographs(120, seed=1)):
                Image.fromarray(pixels).save(folder / f"photos/{number:03}.png")
            labels = pd.DataFrame({"path": [f"{n:03}.png" for n in range(360)]})
            labels["identity"] = [f"p{n // 3}" for n in range(360)]
            labels["group"] = ["ab"[n // 3 % 2] for n in range(360)]
            labels.to_csv(folder / "photos/labels.csv", index=False)
            save_encoder(folder / "a.onnx")
            flags = {"metric": "cosine", "fmr": 0.01, "aligned": True, "guards": False}
            tffair.debias(model=folder / "a.onnx", data=folder / "photos", out=folder / "run", **flags)
    return folder


@pytest.fixture
def model(site):
    return tffair.load(site / "run", aligned=True, guards=False)
