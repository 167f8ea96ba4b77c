from agents.dqn import *  # noqa: F403
