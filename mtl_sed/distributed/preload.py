"""Loads in advance what each job would otherwise load on first use. Only the fork server imports this module."""

import matplotlib.backends.backend_agg  # noqa: F401
import numba

numba.njit(lambda: None)()  # sets up Numba's compiler, without which even a cached kernel takes a second to load
