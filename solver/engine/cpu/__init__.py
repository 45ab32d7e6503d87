"""The CPU's kernels, compiled by Numba for the machine that they run on."""
