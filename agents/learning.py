"""Runs the search and fits the DQN, from wherever an earlier process left off."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from agents import dqn, values
from agents.environment import MarginEnvironment
from agents.policy import save_policy
from agents.sampling import Plan, SamplingNetwork
from agents.search import collect
from agents.space import ACTION_NAMES, Space, Transition
from tffair import storage
from tffair.audit.gaps import Panel
from tffair.console import progress, say
from tffair.methods.base import Setup, Workshop
from tffair.methods.rlrbn_settings import RlRbnSettings


def search(
    settings: RlRbnSettings,
    setup: Setup,
    space: Space,
    panel: Panel,
    workshop: Workshop,
    set_margins: Callable[[Mapping[str, float]], None],
    folder: Path,
) -> tuple[Space, list[Transition], dict[str, Any]]:
    """Returns the space with its bins, the transitions, and what they cost."""
    batch = setup.sampler.batch_size
    plan = Plan.fit(settings, space, setup.length, len(panel.index) / batch)

    def advance(stretches: int) -> None:
        bar.update(plan.cost(stretches) * batch - bar.n)

    sandbox = workshop.sandbox(plan.warm_steps, settings.people_share)
    network = SamplingNetwork(sandbox, set_margins, panel, space, plan, folder, advance)
    limit = "until no state is new" if plan.most_probes is None else f"within {settings.budget:g} of a run"
    say(
        f"{'Resuming the search' if network.stretches else 'Searching'} for a margin policy, {limit}: "
        f"{plan.warm_steps} steps of warm-up, then probes of {plan.probe_steps}."
    )
    total = 0 if plan.most_probes is None else int(settings.budget * plan.run_steps) * batch
    transitions = []
    with progress("Searching", total, plan.cost(network.stretches) * batch, keep=True) as bar:
        space = dataclasses.replace(space, edges=network.pilot_edges())
        for transition in collect(MarginEnvironment(space, network, settings), plan.most_probes):
            transitions.append(transition)
            listed = [_in_words(space, each) for each in transitions]
            storage.write_json(folder / "transitions.json", {"edges": space.edges, "transitions": listed})
        bar.total = bar.n
    storage.remove(network.snapshots)
    cost = {
        "warm_up_steps": plan.warm_steps,
        "probe_steps": plan.probe_steps,
        "probes": network.probes,
        "cost": plan.cost(network.stretches) / plan.run_steps,
    }
    return space, transitions, cost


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


def fit_policy(
    settings: RlRbnSettings,
    space: Space,
    transitions: Sequence[Transition],
    seed: int,
    details: Mapping[str, Any],
    folder: Path,
) -> None:
    """Trains the DQN, checks it against value iteration, and saves it in `folder` with `details`."""
    table = values.Table.of(transitions, settings.unvisited == "nearest")
    agent, learned = dqn.train_dqn(space, table, settings, seed)
    coverage = {
        "transitions": len(transitions),
        "states": len(space.states()),
        "visited_states": len(table.states),
        "margins": len(space.groups) * len(space.grid),
        "visited_margins": len({state[:2] for state in table.states}),
    }
    checks = {
        "value_iteration": values.compare(learned, values.value_iteration(table, settings.discount)),
        "agreement_without_discount": values.compare(learned, table.rewards)["agreement"],
    }
    described = {**details, "unvisited": settings.unvisited, "coverage": coverage, "checks": checks}
    save_policy(agent, space, table.states, described, folder)
