"""The parts of an export that need TensorFlow."""
