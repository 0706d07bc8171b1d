"""Imported by the fork server alone: what each job would otherwise load on first use."""

import matplotlib.backends.backend_agg  # noqa: F401
