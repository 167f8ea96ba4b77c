from agents.environment import *  # noqa: F403
