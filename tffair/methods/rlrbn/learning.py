"""Runs the search and fits the DQN, from wherever an earlier process left off.

This loads TF-Agents, so the method imports it only when it has a policy to learn.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tffair import formats, storage
from tffair.agents import dqn, values
from tffair.agents.environment import MarginEnvironment
from tffair.agents.space import ACTION_NAMES, Space, Transition
from tffair.console import counted, progress, say
from tffair.data.subsets import share_of_each_group
from tffair.methods.base import AuxiliaryTraining, Setup
from tffair.methods.rlrbn import short_runs
from tffair.methods.rlrbn.choice import Rollouts
from tffair.methods.rlrbn.gaps import FmrPanel, Panel
from tffair.methods.rlrbn.policy import DESCRIPTION, Coverage, PolicyChecks, PolicyFile, SearchCost
from tffair.methods.rlrbn.rollouts import SamplingNetwork, SnapshotPlan
from tffair.methods.rlrbn.search import collect
from tffair.methods.rlrbn.settings import RlRbnSettings


class MarginSearch(NamedTuple):
    """The `space` has its bins. A search by short runs also has their `rollouts`."""

    space: Space
    transitions: list[Transition]
    cost: SearchCost
    rollouts: Rollouts | None = None


def search_by_short_runs(
    settings: RlRbnSettings,
    setup: Setup,
    space: Space,
    plan: short_runs.ShortRunPlan,
    auxiliary: AuxiliaryTraining,
    set_margins: Callable[[Mapping[str, float]], None],
    folder: Path,
) -> MarginSearch:
    batch = setup.sampler.batch_size
    say(
        f"{'Resuming the search' if folder.exists() else 'Searching'} for a margin policy: "
        f"{counted(plan.count, 'rollout')} of {counted(plan.steps, 'step')}, on {len(plan.people)} people."
    )
    with progress("Searching", plan.cost * batch, keep=True) as bar, auxiliary.on_people(plan.people) as own:
        trainer = own.rollout_trainer(plan.people, steps_per_epoch=plan.steps)
        runs = short_runs.ShortRuns(trainer, set_margins, space, plan, folder)
        rollouts = runs.measure(lambda steps: bar.update(steps * batch))
    environment = MarginEnvironment(space, rollouts, settings.relative, settings.together, settings.level)
    transitions = list(collect(environment, None))
    _record(space, transitions, folder)
    cost: SearchCost = {
        "warm_up_steps": 0,
        "probe_steps": plan.steps,
        "probes": plan.count,
        "cost": plan.cost / math.prod(setup.length),
    }
    return MarginSearch(space, transitions, cost, rollouts)


def search_from_a_warm_up(
    settings: RlRbnSettings,
    setup: Setup,
    space: Space,
    panel: Panel | FmrPanel,
    auxiliary: AuxiliaryTraining,
    set_margins: Callable[[Mapping[str, float]], None],
    folder: Path,
) -> MarginSearch:
    batch = setup.sampler.batch_size
    plan = SnapshotPlan.fit(settings, space, setup.length, len(panel.index) / batch)

    def advance(stretches: int) -> None:
        bar.update(plan.cost(stretches) * batch - bar.n)

    people = share_of_each_group(setup.train, settings.people_share or 1)
    rollout_trainer = auxiliary.rollout_trainer(people, **plan.schedule(settings.settle))
    network = SamplingNetwork(rollout_trainer, set_margins, panel, space, plan, folder, advance)
    limit = "until no state is new" if plan.most_rollouts is None else f"within {settings.budget:g} runs"
    say(
        f"{'Resuming the search' if network.stretches else 'Searching'} for a margin policy, {limit}: "
        f"{plan.warm_steps} steps of warm-up, then rollouts of {plan.rollout_steps}."
    )
    total = 0 if plan.most_rollouts is None else int(settings.budget * plan.run_steps) * batch
    transitions = []
    with progress("Searching", total, plan.cost(network.stretches) * batch, keep=True) as bar:
        space = dataclasses.replace(space, edges=network.pilot_edges())
        environment = MarginEnvironment(
            space, network, settings.relative, settings.together, settings.level, settings.repeats
        )
        for transition in collect(environment, plan.most_rollouts):
            transitions.append(transition)
            _record(space, transitions, folder)
        bar.total = bar.n
    storage.remove(network.snapshots)
    cost: SearchCost = {
        "warm_up_steps": plan.warm_steps,
        "probe_steps": plan.rollout_steps,
        "probes": network.rollouts,
        "cost": plan.cost(network.stretches) / plan.run_steps,
    }
    if environment.is_clear:
        cost["clear_share"] = sum(environment.is_clear.values()) / len(environment.is_clear)
    return MarginSearch(space, transitions, cost)


def _record(space: Space, transitions: Sequence[Transition], folder: Path) -> None:
    listed = [_in_words(space, each) for each in transitions]
    storage.write_json(
        folder / "transitions.json", formats.TRANSITIONS, {"edges": space.edges, "transitions": listed}
    )


def _in_words(space: Space, transition: Transition) -> dict[str, Any]:
    state, action, reward, reached = transition
    return {
        "group": space.groups[state.group],
        "margin": space.grid[state.level],
        "bin": state.bin,
        "action": ACTION_NAMES[action],
        "reward": reward,
        "next_margin": space.grid[reached.level],
        "next_bin": reached.bin,
    }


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
