"""The run folder's pictures of a policy and of what it did."""

import math
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tffair.agents.space import ACTION_NAMES, DOWN, UP, Space, State
from tffair.audit.pages import figures, labels
from tffair.methods.rlrbn.margins import column
from tffair.methods.rlrbn.policy import SavedPolicy

_ACTION_COLOURS = ("#bbbbbb", "#ee9944", "#66aadd")
_MARKERS = "os^Dv<>P"
_PANELS_A_ROW = 3
_GAINS = {
    "accuracy": ("Gain in pair accuracy\n(points)", 100),
    "fmr": ("Fall in |log| of the FMR\nover the anchor's", 1),
    "fnmr": ("Fall in the worst FNMR\n(points)", 100),
}


@matplotlib.rc_context(figures.STYLE)
def draw_policy(policy: SavedPolicy, synthetic: bool, file: Path) -> None:
    """A table for each group, with a row for each margin and a column for each bin."""
    space = policy.space
    names = labels.for_png([space.anchor, *space.groups], 20)
    columns = min(len(space.groups), _PANELS_A_ROW)
    rows = math.ceil(len(space.groups) / _PANELS_A_ROW)
    figure = Figure((max(3.8 * columns, 6.5), (1.2 + 0.5 * len(space.grid)) * rows + 0.8))
    for number, group in enumerate(space.groups):
        axes = figure.add_subplot(rows, columns, number + 1, title=f"Group {names[group]}", ylabel="Margin")
        colours = np.zeros((*space.shape[1:], 4))
        for level, bin_ in np.ndindex(*space.shape[1:]):
            state = State(number, level, bin_)
            action = policy.decide(state)
            visited = state in policy.visited
            colours[level, bin_] = matplotlib.colors.to_rgba(_ACTION_COLOURS[action], 1 if visited else 0.25)
            name = ACTION_NAMES[action]
            axes.text(bin_, level, name if visited else f"({name})", ha="center", va="center")
        axes.imshow(colours, origin="lower", aspect="auto")
        axes.set_yticks(range(len(space.grid)), [f"{margin:g}" for margin in space.grid])
        if not space.edges:
            axes.set_xticks([])
            continue
        is_fmr = space.watches_fmr
        ticks = [f"{np.exp(edge):.2f}" if is_fmr else f"{edge:.3f}" for edge in space.edges]
        axes.set_xticks(np.arange(space.shape[2]) - 0.5, ["0", *ticks])
        axes.set_xlabel(f"{'FMR over that of' if is_fmr else '|d_inter gap| to'} group {names[space.anchor]}")
    if space.edges:
        figure.supxlabel("Pale and in brackets: a state that the search did not visit.", fontsize="medium")
    figures.save(figure, "The policy's action in each state", synthetic, file)


@matplotlib.rc_context(figures.STYLE)
def draw_gains(policy: SavedPolicy, synthetic: bool, file: Path) -> None:
    """A panel for each group, with the gain of each margin in the search."""
    space = policy.space
    assert policy.fixed_levels is not None
    names = labels.for_png([space.anchor, *space.groups], 20)
    label, scale = _GAINS[space.gap]
    columns = min(len(space.groups), _PANELS_A_ROW)
    rows = math.ceil(len(space.groups) / _PANELS_A_ROW)
    figure = Figure((max(3.2 * columns, 7), 2.8 * rows + 1))
    for number, (group, chosen) in enumerate(zip(space.groups, policy.fixed_levels, strict=True)):
        first = figure.axes[0] if number else None
        axes = figure.add_subplot(rows, columns, number + 1, title=f"Group {names[group]}", sharey=first)
        axes.axhline(0, color="grey", linewidth=0.8)
        axes.axvline(space.grid[chosen], color=_ACTION_COLOURS[UP], alpha=0.3, linewidth=14)
        gains = policy.description["gains"][group]
        axes.plot(space.grid, [scale * gain["trend"] for gain in gains], color=_ACTION_COLOURS[DOWN])
        for margin, gain in zip(space.grid, gains, strict=True):
            axes.vlines(margin, *np.multiply(scale, gain["interval"]), color="black")
            axes.plot(margin, scale * gain["value"], "o" if gain["is_safe"] else "x", color="black")
        axes.set_xticks(space.grid)
        axes.set(xlabel="Margin", ylabel="" if number % columns else label)
        axes.margins(x=0.12)
    key = "Bars: 95% intervals. Line: the trend. Shaded: the chosen margin. A cross: not safe."
    figure.supxlabel(key, fontsize="medium")
    figures.save(figure, "Each margin's gain in the search, on people not trained on", synthetic, file)


@matplotlib.rc_context(figures.STYLE)
def draw_margins(history: pd.DataFrame, space: Space, synthetic: bool, file: Path) -> None:
    names = labels.for_png([space.anchor, *space.groups], 20)
    titles = {
        "": "Margin",
        "inter": "d_inter gap\n(above 0: more alike)",
        "intra": "d_intra gap\n(above 0: tighter)",
    }
    if space.watches_fmr:
        titles = {"": "Margin", "inter": "Log of the FMR\nover the anchor's"}
    figure = Figure((8, 2.5 * len(titles)))
    panels = figure.subplots(len(titles), sharex=True)
    for axes, (gap, label) in zip(panels, titles.items(), strict=True):
        for number, group in enumerate((space.anchor, *space.groups)):
            # Hollow markers of different shapes keep groups with one margin apart.
            style = {"marker": _MARKERS[number % len(_MARKERS)], "fillstyle": "none", "markersize": 7}
            name = f"Group {names[group]}" + ("" if number else " (anchor)")
            axes.plot(history["epoch"], history[column(group, gap)], label=name, **style)
        axes.set_ylabel(label)
        axes.grid(alpha=0.3)
    panels[-1].set_xlabel("Epoch")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=4 if max(map(len, names.values())) < 8 else 2,
    )
    figures.save(figure, "Margins, and gaps to the anchor on people not trained on", synthetic, file)
