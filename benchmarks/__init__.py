"""The experiments behind the figures in docs/. Run each from the checkout: `python -m benchmarks.NAME`."""

# Both set what the libraries read on import, so that a benchmark has the commands' kernels and log level, and
# sends no telemetry.
import launch.cli  # noqa: F401
import tffair  # noqa: F401
