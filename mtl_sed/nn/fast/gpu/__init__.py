"""Kernels for CUDA devices, in Triton. Only `backends` imports them, once a GPU is in use."""
