"""The parts of TF-Agents that are used, imported without the notice that its dependency Gym prints."""

# ruff: noqa: F401
import contextlib
import io

with contextlib.redirect_stderr(io.StringIO()):
    from tf_agents import networks, specs
    from tf_agents.agents.dqn.dqn_agent import DqnAgent
    from tf_agents.environments import py_environment
    from tf_agents.policies.policy_saver import PolicySaver
    from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
    from tf_agents.trajectories import time_step, trajectory
    from tf_agents.utils import common
