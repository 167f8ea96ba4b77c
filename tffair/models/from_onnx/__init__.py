"""Turns a convolutional encoder in an ONNX file into Keras layers that can be trained."""
