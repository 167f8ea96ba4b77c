from agents.callback import *  # noqa: F403
