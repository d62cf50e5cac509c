"""The only package that imports numba and llvmlite."""
