"""Stage 1: collects transitions by trying every action in each new state."""

import collections
from collections.abc import Iterator

from tffair.agents.environment import MarginEnvironment, Position
from tffair.agents.space import ACTIONS, Route, State, Transition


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
