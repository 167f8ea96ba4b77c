from agents.values import *  # noqa: F403
