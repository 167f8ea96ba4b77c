"""RL-RBN's decision process, its DQN and its callback.

Only this package imports TF-Agents, and it imports nothing from tffair. `space`, `values` and `callback` load
without TF-Agents, so following a policy does not need it.
"""

PROJECT = "tffair"  # Other projects have a package of this name too.
