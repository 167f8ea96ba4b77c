"""Runs the search and fits the DQN, from wherever an earlier process left off.

This loads TF-Agents, so the method imports it only when it has a policy to learn.
"""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tffair import formats, storage
from tffair.agents import dqn, values
from tffair.agents.environment import MarginEnvironment, Network, Position
from tffair.agents.space import ACTION_NAMES, ACTIONS, Route, Space, State, Transition
from tffair.console import counted, progress, say
from tffair.data.splits import share_of_each_group
from tffair.methods.base import AuxiliaryTraining, Setup
from tffair.methods.rlrbn.gains import MeasuredMargins
from tffair.methods.rlrbn.margins import SetMargins
from tffair.methods.rlrbn.panels import GapPanel
from tffair.methods.rlrbn.policy import DESCRIPTION, Coverage, PolicyChecks, PolicyFile, SearchCost
from tffair.methods.rlrbn.settings import RlRbnSettings
from tffair.methods.rlrbn.short_runs import ShortRuns
from tffair.methods.rlrbn.warm_up import SamplingNetwork, SnapshotPlan


class MarginSearch(NamedTuple):
    """The `space` has its bins. A search by short runs also has their `rollouts`."""

    space: Space
    transitions: list[Transition]
    cost: SearchCost
    rollouts: MeasuredMargins | None = None


@dataclasses.dataclass(frozen=True)
class TransitionCollector:
    """Collects the transitions in either way, and keeps its work in `folder`."""

    settings: RlRbnSettings
    setup: Setup
    auxiliary: AuxiliaryTraining
    set_margins: SetMargins
    folder: Path

    def by_short_runs(self, space: Space, runs: ShortRuns) -> MarginSearch:
        batch = self.setup.sampler.batch_size
        verb = "Resuming the search" if self.folder.exists() else "Searching"
        rollouts = f"{counted(runs.count, 'rollout')} of {counted(runs.steps, 'step')}"
        say(f"{verb} for a margin policy: {rollouts}, on {len(runs.people)} people.")
        with (
            progress("Searching", runs.cost * batch, keep=True) as bar,
            self.auxiliary.on_people(runs.people) as part,
        ):
            trainer = part.rollout_trainer(runs.people, steps_per_epoch=runs.steps)
            measured = runs.measure(trainer, self.set_margins, self.folder, lambda n: bar.update(n * batch))
        transitions = list(collect(self._environment(space, measured, repeats=1), None))
        self._record(space, transitions)
        share = runs.cost / math.prod(self.setup.length)
        cost = SearchCost(warm_up_steps=0, probe_steps=runs.steps, probes=runs.count, cost=share)
        return MarginSearch(space, transitions, cost, measured)

    def from_a_warm_up(self, space: Space, plan: SnapshotPlan, panel: GapPanel) -> MarginSearch:
        own = self.settings
        batch = self.setup.sampler.batch_size

        def advance(stretches: int) -> None:
            bar.update(plan.cost(stretches) * batch - bar.n)

        people = share_of_each_group(self.setup.train, own.people_share or 1)
        trainer = self.auxiliary.rollout_trainer(people, **plan.schedule(own.settle))
        network = SamplingNetwork(trainer, self.set_margins, panel, space, plan, self.folder, advance)
        limit = "until no state is new" if plan.most_rollouts is None else f"within {own.budget:g} runs"
        say(
            f"{'Resuming the search' if network.stretches else 'Searching'} for a margin policy, {limit}: "
            f"{plan.warm_steps} steps of warm-up, then rollouts of {plan.rollout_steps}."
        )
        total = int(own.budget * plan.run_steps) * batch
        transitions = []
        with progress("Searching", total, plan.cost(network.stretches) * batch, keep=True) as bar:
            space = dataclasses.replace(space, edges=network.bin_edges())
            environment = self._environment(space, network, own.repeats)
            for transition in collect(environment, plan.most_rollouts):
                transitions.append(transition)
                self._record(space, transitions)
            bar.total = bar.n
        storage.remove(network.snapshots)
        share = plan.cost(network.stretches) / plan.run_steps
        cost = SearchCost(
            warm_up_steps=plan.warm_steps, probe_steps=plan.rollout_steps, probes=network.rollouts, cost=share
        )
        if environment.is_clear:
            cost["clear_share"] = sum(environment.is_clear.values()) / len(environment.is_clear)
        return MarginSearch(space, transitions, cost)

    def _environment(self, space: Space, network: Network, repeats: int) -> MarginEnvironment:
        own = self.settings
        return MarginEnvironment(space, network, own.relative, own.together, own.level, repeats)

    def _record(self, space: Space, transitions: Sequence[Transition]) -> None:
        listed = [
            {
                "group": space.groups[state.group],
                "margin": space.grid[state.level],
                "bin": state.bin,
                "action": ACTION_NAMES[action],
                "reward": reward,
                "next_margin": space.grid[reached.level],
                "next_bin": reached.bin,
            }
            for state, action, reward, reached in transitions
        ]
        record = {"edges": space.edges, "transitions": listed}
        storage.write_json(self.folder / "transitions.json", formats.TRANSITIONS, record)


def fit_policy(settings: RlRbnSettings, search: MarginSearch, seed: int, head: str, folder: Path) -> None:
    """Trains the DQN, checks it against value iteration, and saves it in `folder`."""
    space = search.space
    transitions = search.transitions
    table = values.Table.of(transitions, settings.unvisited == "nearest", settings.level)
    own = dqn.DqnSettings(settings.discount, settings.hidden_units, settings.dqn_rate, settings.dqn_steps)
    agent, learned = dqn.train_dqn(space, table, own, seed)
    coverage: Coverage = {
        "transitions": len(transitions),
        "states": len(space.states()),
        "visited_states": len(table.states),
        "margins": len(space.groups) * len(space.grid),
        "visited_margins": len({state[:2] for state in table.states}),
    }
    checks: PolicyChecks = {
        "value_iteration": values.compare(learned, values.value_iteration(table, settings.discount)),
        "agreement_without_discount": values.compare(learned, table.rewards)["agreement"],
    }
    actions = dqn.greedy_actions(agent, table.states)
    described: PolicyFile = {
        "space": dataclasses.asdict(space),
        "visited": table.states,
        "actions": actions,
        "head": head,
        "search": search.cost,
        "unvisited": settings.unvisited,
        "coverage": coverage,
        "checks": checks,
    }
    if (rollouts := search.rollouts) is not None:
        described["gains"] = dict(zip(space.groups, rollouts.gains, strict=True))
        described["margins"] = space.margins(rollouts.follow(dict(zip(table.states, actions, strict=True))))
    with storage.staged(folder) as partial:
        dqn.save_network(agent, partial)
        storage.write_json(partial / DESCRIPTION, formats.POLICY, described)


def collect(environment: MarginEnvironment, most_rollouts: int | None) -> Iterator[Transition]:
    """Yields each transition as it is measured, until no state is new or the rollouts are spent.

    The order is breadth first, except that margins not yet tried go before further bins of those that were.
    A state gets all its actions or none, and each group's first state gets them whatever the budget.
    """
    space, network = environment.space, environment.network
    starts = [Position(group, ()) for group in range(len(space.groups))]
    waiting = {environment.observe(position): position for position in starts}
    seen = set(waiting)
    expanded: collections.Counter[tuple[int, ...]] = collections.Counter()
    trained: set[Route] = set()
    released: set[Route] = set()

    while waiting:
        state = min(waiting, key=lambda state: expanded[state[:2]])
        position = waiting.pop(state)
        routes = {environment.after(position, action).route for action in ACTIONS}
        if most_rollouts is None or not position.route or len(trained | routes) <= most_rollouts:
            trained |= routes
            expanded[state[:2]] += 1
            for action in ACTIONS:
                environment.set_state(position)
                step = environment.step(action)
                reached = State(*step.observation.tolist())
                yield Transition(state, action, float(step.reward), reached)
                if reached not in seen:
                    seen.add(reached)
                    waiting[reached] = environment.get_state()
        for route in trained - released:
            # A group that waits further up a route may yet come down it.
            if not any(route[: len(other.route)] == other.route for other in waiting.values()):
                released.add(route)
                network.release(route)
