"""Whether RL-RBN's agent finds a best margin that was planted for each group, and if not, why.

No encoder trains: a formula stands in for the network. The first table solves each search exactly, by value
iteration, and each of its rewards adds a change to the one before. The second table fits the DQN.
"""

import dataclasses
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd

from tffair.agents import values
from tffair.agents.environment import MarginEnvironment
from tffair.agents.space import KEEP, AnchorGap, Gaps, Route, Space, State, Transition, stand_in
from tffair.methods.rlrbn.learning import MarginSearch, collect, fit_policy
from tffair.methods.rlrbn.method import RlRbn
from tffair.methods.rlrbn.policy import SavedPolicy
from tffair.methods.rlrbn.settings import RlRbnSettings

SPACE = Space(("B", "C", "D"), "A", 0.15, (0.15, 0.25, 0.35, 0.45), edges=(0.03, 0.05, 0.07))
ROLLOUTS = 10  # They try every margin once.
_SLOPE = 0.02
_EPOCHS = 12


@dataclasses.dataclass
class PlantedNetwork:
    """A group's gap widens by 0.02 for each step from its best margin, and narrows with training."""

    best: tuple[int, ...]
    noise: float = 0.0
    seed: int = 0
    released: set[Route] = dataclasses.field(default_factory=set)
    trained: set[Route] = dataclasses.field(default_factory=set)

    def gaps(self, route: Route, repeat: int = 0) -> Gaps:
        if route not in self.trained and route[:-1] in self.released:
            raise LookupError(f"The snapshot before {route} is gone.")
        self.trained.add(route)
        levels = route[-1] if route else SPACE.start
        rng = np.random.default_rng([self.seed, len(route), *np.ravel(route).astype(int), repeat])
        sizes = 0.01 + _SLOPE * np.abs(np.subtract(levels, self.best)) + 0.03 * 0.7 ** len(route)
        sizes += self.noise * rng.standard_normal(len(sizes))
        return {group: AnchorGap(size, -0.01) for group, size in zip(SPACE.groups, sizes, strict=True)}

    def gap(self, route: Route, group: int) -> float:
        return self.gaps(route)[SPACE.groups[group]].inter

    def bias(self, route: Route, group: int, repeat: int = 0) -> float:
        return SPACE.bias(self.gaps(route, repeat)[SPACE.groups[group]])

    def release(self, route: Route) -> None:
        self.released.add(route)


def _follow(decide: Callable[[State], int], network: PlantedNetwork) -> np.ndarray:
    """Each group's last levels [4, groups], under fresh noise."""
    fresh = PlantedNetwork(network.best, network.noise, network.seed + 1000)
    route = [SPACE.start]
    for _ in range(_EPOCHS):
        gaps = fresh.gaps(tuple(route))
        states = (SPACE.state(n, route[-1][n], gaps[group].inter) for n, group in enumerate(SPACE.groups))
        route.append(tuple(SPACE.move(state.level, decide(state)) for state in states))
    return np.array(route[-4:])


def _search(network: PlantedNetwork, settings: RlRbnSettings, rollouts: int | None) -> list[Transition]:
    rules = settings.relative, settings.together, settings.level, settings.repeats
    return list(collect(MarginEnvironment(SPACE, network, *rules), rollouts))


def steer(
    network: PlantedNetwork, settings: RlRbnSettings, rollouts: int | None, folder: Path
) -> dict[str, float]:
    """Learns a policy and follows it. `found` is the share of groups that hold their best margin."""
    search = MarginSearch(SPACE, _search(network, settings, rollouts), {})
    fit_policy(settings, search, network.seed, "cosface", folder)
    policy = SavedPolicy(folder)
    found = np.all(_follow(policy.decide, network)[1:] == network.best, axis=0)
    return {"found": found.mean(), **policy.description["checks"]["value_iteration"]}


def solve(network: PlantedNetwork, settings: RlRbnSettings) -> dict[str, float]:
    """The same for the exact solution after a full search. `lead` is its best action's over the next best."""
    table = values.Table.of(_search(network, settings, None), True, settings.level)
    exact = values.value_iteration(table, settings.discount)

    def decide(state: State) -> int:
        known = stand_in(state, table.states, nearest=True)
        return KEEP if known is None else int(exact[table.states.index(known)].argmax())

    levels = _follow(decide, network)
    leads = [row.max() - row[row < row.max() - 1e-9].max() for row in exact if np.ptp(row) > 1e-9]
    return {
        "found": np.all(levels[1:] == network.best, axis=0).mean(),
        "alternates": np.all(np.diff(levels, axis=0), axis=0).mean(),
        "lead": float(np.median(leads)),
    }


def _planted(noise: float, seed: int) -> PlantedNetwork:
    return PlantedNetwork(
        tuple(np.random.default_rng(seed).integers(len(SPACE.grid), size=len(SPACE.groups))), noise, seed
    )


def _show(rows: list[dict[str, Any]], *keys: str) -> None:
    print(pd.DataFrame(rows).groupby(list(keys), sort=False).mean().round(3).to_string(), flush=True)


def run(seeds: Annotated[int, "Searches to solve for each reward."] = 20) -> None:
    paper = RlRbnSettings.from_flags(RlRbn.PRESETS["paper"])
    rewards = {
        "the paper's": paper,
        "discount 0.5": dataclasses.replace(paper, discount=0.5),
        "and the level": dataclasses.replace(paper, discount=0.5, level=True),
        "and repeats": dataclasses.replace(paper, discount=0.5, level=True, repeats=4),
    }
    cases = itertools.product(rewards.items(), (0, 0.01), range(seeds))
    rows = [
        {"reward": name, "noise": noise, **solve(_planted(noise, seed), own)}
        for (name, own), noise, seed in cases
    ]
    _show(rows, "reward", "noise")

    networks = {name: rewards[name] for name in ("the paper's", "discount 0.5")}
    rows = []
    for (name, own), seed in itertools.product(networks.items(), range(2)):
        with tempfile.TemporaryDirectory() as folder:
            rows.append({"dqn": name, **steer(_planted(0, seed), own, None, Path(folder, "policy"))})
    _show(rows, "dqn")
