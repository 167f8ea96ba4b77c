"""The `Method` contract, the heads and the published methods. `registry` says how to add one."""
