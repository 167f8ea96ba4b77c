from agents.space import *  # noqa: F403
