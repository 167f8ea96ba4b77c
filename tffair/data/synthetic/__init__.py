"""A seeded generator of synthetic faces. They depict nobody, and their groups stand for no real group."""
