"""Stage 2: fits a DQN to the collected transitions."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from . import environment
from .library import (
    DqnAgent,
    PolicySaver,
    TFUniformReplayBuffer,
    common,
    networks,
    specs,
    time_step,
    trajectory,
)
from .space import ACTIONS, Space, State
from .values import Table

_TARGET_PERIOD = 10  # Steps between updates of the target network. A choice, checked by value iteration.


class DqnSettings(NamedTuple):
    discount: float
    hidden_units: int
    learning_rate: float
    steps: int


def train_dqn(space: Space, table: Table, settings: DqnSettings, seed: int) -> tuple[DqnAgent, np.ndarray]:
    """Returns the agent, and its Q [states, actions] for the table's states."""
    tf.keras.utils.set_random_seed(seed)
    observation = specs.from_spec(environment.observation_spec(space))

    def one_hot(states: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.one_hot(states[..., n], size) for n, size in enumerate(space.shape)], axis=-1)

    # The output is linear: the paper's last ReLU would forbid the negative values that rewards can add up to.
    layers = [tf.keras.layers.Dense(settings.hidden_units, "relu"), tf.keras.layers.Dense(len(ACTIONS))]
    network = networks.Sequential([tf.keras.layers.Lambda(one_hot), *layers], observation)
    rate = tf.keras.optimizers.schedules.CosineDecay(settings.learning_rate, settings.steps)
    agent = DqnAgent(
        time_step.time_step_spec(observation),
        specs.from_spec(environment.action_spec()),
        network,
        tf.keras.optimizers.Adam(rate, jit_compile=False),
        target_update_period=_TARGET_PERIOD,
        td_errors_loss_fn=common.element_wise_squared_loss,
        gamma=settings.discount,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
    agent.initialize()
    replay = _replay_buffer(agent, table)
    everything = replay.as_dataset(table.rewards.size, num_steps=2, single_deterministic_pass=True)
    experience, _ = everything.take(1).get_single_element()  # An iterator would start tf.data's tuner.

    @tf.function(autograph=False)
    def train(steps: tf.Tensor) -> None:
        def step(done: tf.Tensor) -> list[tf.Tensor]:
            agent.train(experience)
            return [done + 1]

        tf.while_loop(lambda done: done < steps, step, [0], parallel_iterations=1)

    train(tf.constant(settings.steps))
    return agent, network(tf.constant(table.states, tf.int32))[0].numpy()


def greedy_actions(agent: DqnAgent, states: Sequence[State]) -> list[int]:
    steps = time_step.restart(tf.constant(states, tf.int32), len(states))
    return agent.policy.action(steps).action.numpy().tolist()


def save_network(agent: DqnAgent, folder: Path) -> None:
    with warnings.catch_warnings():
        # It says that loading will need TensorFlow Probability, which TF-Agents imports.
        warnings.filterwarnings("ignore", "Encoding a StructuredValue")
        PolicySaver(agent.policy, train_step=agent.train_step_counter).save(str(folder))


def _replay_buffer(agent: DqnAgent, table: Table) -> TFUniformReplayBuffer:
    """Each transition has a row of two steps to itself, so that no sample joins unrelated ones."""
    count = table.rewards.size
    states = np.array(table.states, np.int32)
    replay = TFUniformReplayBuffer(agent.collect_data_spec, batch_size=count, max_length=2)
    first = trajectory.mid(
        observation=np.repeat(states, len(ACTIONS), axis=0),
        action=np.tile(ACTIONS, len(states)).astype(np.int32),
        policy_info=(),
        reward=table.rewards.ravel().astype(np.float32),
        discount=table.goes_on.ravel().astype(np.float32),
    )
    replay.add_batch(first)
    replay.add_batch(first._replace(observation=states[table.following.ravel()]))  # Only the state is read.
    return replay
