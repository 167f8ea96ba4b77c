import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.methods.planted_margins import SPACE, PlantedNetwork
from tffair.agents.environment import MarginEnvironment, Position
from tffair.agents.space import DOWN, KEEP, UP, State, stand_in
from tffair.methods.rlrbn.learning import collect
from tffair.methods.rlrbn.settings import RlRbnSettings
from tffair.methods.rlrbn.warm_up import SnapshotPlan


@pytest.mark.parametrize("relative", [False, True])
def test_the_environment_meets_its_specs(relative):
    from tf_agents.environments.utils import validate_py_environment

    environment = MarginEnvironment(SPACE, PlantedNetwork((0, 2, 3), noise=0.01), relative=relative)
    validate_py_environment(environment, episodes=4)
    assert len({environment.reset().observation[0] for _ in range(3)}) == 3


@pytest.mark.parametrize(("relative", "drift"), [(True, 0), (False, 0.009)])
def test_a_worked_step(relative, drift):
    """C starts two steps from its best, at a gap of 0.08. Training alone takes 0.009 off, and a step 0.02."""
    environment = MarginEnvironment(SPACE, PlantedNetwork((0, 2, 3)), relative=relative)
    for action, gain, reached in [(KEEP, 0, [1, 0, 3]), (UP, 0.02, [1, 1, 2]), (DOWN, 0, [1, 0, 3])]:
        environment.set_state(Position(1, ()))
        step = environment.step(action)
        assert step.reward == pytest.approx(gain + drift, abs=1e-7)
        assert step.observation.tolist() == reached


@given(st.tuples(*[st.integers(0, 3)] * 3), st.integers(0, 99), st.none() | st.integers(0, 40), st.booleans())
def test_the_search_keeps_its_budget_and_expands_each_state_whole_and_once(best, seed, budget, together):
    network = PlantedNetwork(best, 0.01, seed)
    transitions = list(collect(MarginEnvironment(SPACE, network, together=together), budget))
    states, rollouts = {t.state for t in transitions}, len(network.trained) - 1
    assert sorted(t[:2] for t in transitions) == [(state, a) for state in sorted(states) for a in range(3)]
    if budget is None:
        assert {t.next_state for t in transitions} <= states
    else:
        assert rollouts <= max(budget, 4)
    if budget is None or budget >= (10 if together else 28):
        assert len({state[:2] for state in states}) == 12
    assert network.released == network.trained - {()}


@pytest.mark.parametrize("length", [(12, 78), (72, 69), (20, 5000)])
def test_a_plan_with_a_warm_up_tries_every_margin_within_its_budget(length):
    plan = SnapshotPlan(RlRbnSettings(gap="similarity", budget=0.7), SPACE, length, measure_steps=5)
    assert plan.most_rollouts >= 10
    assert plan.cost(4 + plan.most_rollouts) <= 0.7 * np.prod(length)


def test_the_full_search_has_rollouts_of_whole_epochs_without_limit():
    plan = SnapshotPlan(RlRbnSettings(gap="similarity", budget=0), SPACE, (20, 5000), measure_steps=5)
    assert (plan.rollout_steps, plan.most_rollouts) == (5000, None)


@pytest.mark.parametrize(("together", "levels"), [(True, (1, 1, 1)), (False, (0, 1, 0))])
def test_a_rollout_moves_all_groups_or_one(together, levels):
    environment = MarginEnvironment(SPACE, PlantedNetwork((0, 2, 3)), together=together)
    assert environment.after(Position(1, ()), UP) == Position(1, (levels,))


def test_only_a_bin_of_the_same_group_and_margin_stands_in():
    visited = [State(0, 1, 0), State(0, 1, 3), State(1, 2, 2)]
    assert stand_in(State(0, 1, 2), visited, nearest=True) == State(0, 1, 3)
    assert stand_in(State(0, 1, 2), visited, nearest=False) is None
    assert stand_in(State(0, 2, 2), visited, nearest=True) is None
