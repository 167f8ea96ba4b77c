"""The home of reinforcement-learning code, and the only package that may import TF-Agents."""
