"""Imported by the fork server alone: what each job would otherwise load on first use."""

import matplotlib.backends.backend_agg  # noqa: F401
import numba

numba.njit(lambda: None)()  # sets up Numba's compiler, without which even a cached kernel takes a second to load
