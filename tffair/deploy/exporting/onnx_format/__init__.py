"""Exports as ONNX files. A trained encoder's is converted by TensorFlow, in `training.exporting`."""
