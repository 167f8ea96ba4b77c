"""RL-RBN and M-RBN: race-balanced networks, which give each group its own margin."""

import agents
from tffair.errors import TffairError

if getattr(agents, "PROJECT", None) != "tffair":
    raise TffairError(
        f"Another package called agents hides the one that tffair trains with: {agents!r}. "
        "Take it off Python's path, or install tffair in an environment of its own."
    )
