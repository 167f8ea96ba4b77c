"""The experiments behind docs/results.md. Run each from the checkout: `python -m benchmarks.NAME`."""
