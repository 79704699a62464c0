"""Speed and memory, side by side. Run `python -m benchmarks.models` or `python -m benchmarks.layers`."""
