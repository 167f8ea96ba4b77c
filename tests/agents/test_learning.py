import numpy as np
import pytest
import tensorflow as tf

from benchmarks.methods.planted_margins import ROLLOUTS, SPACE, PlantedNetwork, steer
from tffair.agents.dqn import DqnSettings, train_dqn
from tffair.agents.space import DOWN, KEEP, UP, State, Transition
from tffair.agents.values import Table, compare, value_iteration
from tffair.methods.rlrbn.policy import SavedPolicy, ThresholdRule, _ask_network
from tffair.methods.rlrbn.settings import RlRbnSettings

LOW, HIGH, UNSEEN = State(0, 0, 0), State(0, 1, 0), State(0, 2, 0)
# Going up costs 1, and then pays 2 at every step. Going further pays 3 once.
DELAYED = [
    *(Transition(LOW, a, r, s) for a, r, s in [(KEEP, 0, LOW), (UP, -1, HIGH), (DOWN, 0, LOW)]),
    *(Transition(HIGH, a, r, s) for a, r, s in [(KEEP, 2, HIGH), (UP, 3, UNSEEN), (DOWN, 0, LOW)]),
]
WORKED = np.array([[0.5, 1, 0.5], [4, 3, 0.5]]) / np.sqrt(14 / 6)


def test_value_iteration_on_a_worked_example():
    np.testing.assert_allclose(value_iteration(Table.of(DELAYED, True), 0.5), WORKED, atol=1e-7)


@pytest.mark.slow
def test_the_dqn_learns_the_same_values_and_a_myopic_choice_is_caught():
    table = Table.of(DELAYED, True)
    np.testing.assert_allclose(
        train_dqn(SPACE, table, DqnSettings(0.5, 64, 0.02, 2000), seed=0)[1], WORKED, atol=0.02
    )
    assert compare(table.rewards, WORKED)["agreement"] == 0


@pytest.mark.parametrize(("seed", "best"), enumerate([(0, 2, 3), (3, 1, 0), (1, 1, 2)]))
@pytest.mark.slow
def test_the_agent_finds_each_groups_planted_margin(tmp_path, seed, best):
    result = steer(PlantedNetwork(best, 0.003, seed), RlRbnSettings(), ROLLOUTS, tmp_path / "policy")
    assert (result["found"], result["agreement"]) == (1, 1)


@pytest.mark.slow
def test_a_policy_is_a_saved_model_that_keeps_the_margin_where_it_has_not_been(tmp_path):
    folder = tmp_path / "policy [1]"
    steer(PlantedNetwork((3, 3, 3)), RlRbnSettings(unvisited="keep"), 4, folder)
    policy = SavedPolicy(folder)
    assert policy.space == SPACE
    assert [state for state in SPACE.states() if policy.decide(state) == UP] == policy.visited
    assert _ask_network(folder, policy.visited) == policy.description["actions"]
    assert "action" in tf.saved_model.load(str(folder.rename(tmp_path / "plain"))).signatures


def test_the_threshold_rule_follows_the_sign():
    rule = ThresholdRule(SPACE, 0.01)
    assert [rule.action(0, 1, gap) for gap in (0.02, 0.005, -0.005, -0.02)] == [UP, KEEP, KEEP, DOWN]
