"""GAC's pictures: how alike its groups' weights and embeddings are, and where an encoder looks."""

import itertools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tffair.audit.pages import labels
from tffair.audit.pages.figures import STYLE, legend, save
from tffair.matching.metrics import unit_rows

# Choices: four groups give six histograms, which one plot can show, each of up to 250,000 pairs.
_MOST_GROUPS = 4
_MOST_IMAGES = 500


@matplotlib.rc_context(STYLE)
def draw_similarity(
    thetas: pd.DataFrame, tau: float | None, merged: Collection[str], synthetic: bool, file: Path
) -> None:
    """`thetas` has a row for each epoch, and a column for each layer."""
    figure = Figure((8.5, 2 + 0.24 * thetas.shape[1]))
    axes = figure.add_subplot(xlabel="Epoch")
    layers = range(thetas.shape[1])
    cells = axes.pcolormesh(thetas.index, layers, thetas.T, shading="nearest", cmap="RdBu_r", vmin=-1, vmax=1)
    axes.set_yticks(layers, [f"{name} (merged)" if name in merged else name for name in thetas])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    bar = figure.colorbar(cells, label="Mean cosine between groups")
    if tau is not None:
        rows, columns = np.nonzero(-thetas.to_numpy() < tau)
        axes.plot(thetas.index[rows], columns, "k.", markersize=3)
        bar.ax.axhline(-tau, color="black")
        figure.supxlabel(
            f"A dot marks a cosine above {-tau:g}, at which the layer is merged.", fontsize="medium"
        )
    save(figure, "How alike each layer's groups are", synthetic, file)


def impostor_correlations(embeddings: np.ndarray, table: pd.DataFrame) -> dict[tuple[str, str], np.ndarray]:
    """For every two of the largest groups, Pearson's correlation of each impostor pair's embeddings."""
    standard = unit_rows(embeddings - embeddings.mean(axis=1, keepdims=True))
    people = pd.factorize(table["identity"])[0]
    groups = table["group"].to_numpy()
    largest = sorted(pd.Series(groups).value_counts().index[:_MOST_GROUPS])
    rng = np.random.default_rng(0)
    rows = {group: rng.permutation(np.flatnonzero(groups == group))[:_MOST_IMAGES] for group in largest}
    found = {}
    for one, other in itertools.combinations(largest, 2):
        are_impostors = people[rows[one], None] != people[rows[other]]
        if are_impostors.any():
            found[one, other] = (standard[rows[one]] @ standard[rows[other]].T)[are_impostors]
    return found


@matplotlib.rc_context(STYLE)
def draw_correlations(found: Mapping[tuple[str, str], np.ndarray], synthetic: bool, file: Path) -> None:
    """A histogram for each two groups."""
    figure = Figure((8.5, 4))
    axes = figure.add_subplot(
        xlabel="Pearson's correlation of an impostor pair's embeddings", ylabel="Density"
    )
    edges = np.histogram_bin_edges(np.concatenate(list(found.values())), 50)
    names = labels.for_png({group for pair in found for group in pair}, 16)
    keys = {}
    for number, ((one, other), values) in enumerate(found.items()):
        axes.stairs(np.histogram(values, edges, density=True)[0], edges, color=f"C{number}")
        keys[f"{names[one]} and {names[other]}"] = {"color": f"C{number}"}
    legend(figure, keys)
    save(figure, "How alike the faces of different groups are", synthetic, file)


@matplotlib.rc_context(STYLE)
def draw_attention(
    maps: Mapping[str, Mapping[str, np.ndarray]], backdrop: np.ndarray | None, synthetic: bool, file: Path
) -> None:
    """A row for each encoder in `maps`, and a column for each of its groups. All share one colour scale."""
    columns = len(next(iter(maps.values())))
    figure = Figure((max(2.1 * columns + 1.5, 6.5), 2.1 * len(maps) + 1))
    grid = figure.subplots(len(maps), columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    peak = max(float(each.max()) for row in maps.values() for each in row.values()) or 1
    place: dict[str, Any] = {"extent": (0, 1, 0, 1), "interpolation": "bilinear"}
    for panels, (name, row) in zip(grid, maps.items(), strict=True):
        panels[0].set_ylabel(name)
        for axes, (group, values) in zip(panels, row.items(), strict=True):
            axes.set_title(f"Group {labels.for_png(row, 16)[group]}", fontsize="medium")
            if backdrop is not None:
                axes.imshow(backdrop, cmap="gray", **place)
            alpha = 1 if backdrop is None else 0.65
            image = axes.imshow(values, cmap="inferno", vmin=0, vmax=peak, alpha=alpha, **place)
    figure.colorbar(image, ax=grid, label="Mean Grad-CAM")
    save(figure, "Where the encoder looks", synthetic, file)
