"""RL-RBN and M-RBN: race-balanced networks, which give each group its own margin."""
