"""Does the agent find a best margin that was planted for each group? No network is trained."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from agents.environment import MarginEnvironment
from agents.space import Gaps, Route, Similarity, Space
from tffair.methods.rlrbn.learning import fit_policy
from tffair.methods.rlrbn.policy import SavedPolicy
from tffair.methods.rlrbn.search import collect
from tffair.methods.rlrbn.settings import RlRbnSettings

SPACE = Space(("B", "C", "D"), "A", 0.15, (0.15, 0.25, 0.35, 0.45), edges=(0.03, 0.05, 0.07))
ROLLOUTS = 10  # As many as the default budget allows.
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
        rng = np.random.default_rng([self.seed, len(route), *np.ravel(route).astype(int)])
        sizes = 0.01 + _SLOPE * np.abs(np.subtract(levels, self.best)) + 0.03 * 0.7 ** len(route)
        sizes += self.noise * rng.standard_normal(len(sizes))
        return {group: Similarity(size, -0.01) for group, size in zip(SPACE.groups, sizes, strict=True)}

    def release(self, route: Route) -> None:
        self.released.add(route)


def steer(
    network: PlantedNetwork, settings: RlRbnSettings, rollouts: int | None, folder: Path
) -> dict[str, float]:
    """Learns a policy and follows it under fresh noise. `found`: the share of groups that hold their best."""
    transitions = list(
        collect(MarginEnvironment(SPACE, network, settings.relative, settings.together), rollouts)
    )
    fit_policy(settings, SPACE, transitions, network.seed, {"head": "cosface"}, folder)
    policy, fresh = SavedPolicy(folder), PlantedNetwork(network.best, network.noise, network.seed + 1000)
    route: Route = (SPACE.start,)
    for _ in range(_EPOCHS):
        gaps = fresh.gaps(route)
        moves = (
            SPACE.move(level, policy.action(number, level, gaps[group].inter))
            for number, (group, level) in enumerate(zip(SPACE.groups, route[-1], strict=True))
        )
        route += (tuple(moves),)
    found = np.all(np.equal(route[-3:], network.best), axis=0)
    return {"found": found.mean(), **policy.description["checks"]["value_iteration"]}


def main() -> None:
    recipes = {
        "default": RlRbnSettings(),
        "discount 0": RlRbnSettings(discount=0),
        "the paper's reward and discount": RlRbnSettings(relative=False, discount=0.99, dqn_steps=6000),
    }
    rows = []
    for name, settings in recipes.items():
        for noise in (0, 0.005, 0.01):
            for seed in range(10):
                best = tuple(np.random.default_rng(seed).integers(len(SPACE.grid), size=len(SPACE.groups)))
                with tempfile.TemporaryDirectory() as folder:
                    result = steer(
                        PlantedNetwork(best, noise, seed), settings, ROLLOUTS, Path(folder, "policy")
                    )
                rows.append({"recipe": name, "noise": noise, **result})
    print(pd.DataFrame(rows).groupby(["recipe", "noise"], sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
