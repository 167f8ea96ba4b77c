import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tffair.deploy.monitor.prometheus import metrics_text

HOSTILE = '<b>"=1\\'


def drifted(table, vectors, strength=0.5):
    """From May, group b's faces at one camera move towards one point."""
    moved = ((table["time"] >= "2026-05") & (table["group"] == "b") & (table["camera"] == HOSTILE)).to_numpy()
    vectors = vectors.copy()
    vectors[moved] += strength * np.random.default_rng(0).choice([-1, 1], vectors.shape[1])
    return vectors, moved


def gauge(report, name):
    """By group and value."""
    families = {each.name: each for each in text_string_to_metric_families(metrics_text(report))}
    samples = families[f"tffair_{name}"].samples
    return {(each.labels["group"], each.labels["value"]): each.value for each in samples}
