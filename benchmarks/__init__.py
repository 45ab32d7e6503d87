"""Timings, side by side in one run. docs/performance.md holds the current figures."""
