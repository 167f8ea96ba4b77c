"""ONNX files. Only a trained encoder's needs TensorFlow."""
