"""A seeded generator of drawn faces. They depict nobody, and their groups stand for no real group."""
