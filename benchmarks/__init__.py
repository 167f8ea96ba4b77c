"""The experiments behind the figures in docs/. Run each from the checkout: `python -m benchmarks.NAME`."""

# Both set what TensorFlow reads on import, so that a benchmark runs with the commands' kernels and log level.
import launch.cli  # noqa: F401
import tffair  # noqa: F401
