"""The top-level folder `agents`: RL-RBN's decision process, its DQN and its callback.

Other projects have a package of that name, so ours is reached only from here. It has no `__init__.py`, which
would replace theirs where both are installed. The stubs beside this file show type checkers the way.

Only that folder imports TF-Agents, and it imports nothing from tffair. `space`, `values` and `callback` load
without TF-Agents, so following a policy does not need it.
"""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2] / "agents")]
