"""Opens any model, and takes faces through it to scores. A runtime is imported when a model needs it."""
