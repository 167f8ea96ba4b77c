"""The `Method` contract, the heads, and a package for each published method."""
