"""The experiments behind docs/results.md and docs/speed.md. README.md in this folder says how to run them."""

# Both set what the libraries read on import, so that a benchmark has the commands' kernels and log level, and
# sends no telemetry.
import launch.cli  # noqa: F401
import tffair  # noqa: F401
