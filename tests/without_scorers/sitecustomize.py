"""On PYTHONPATH, this makes Python a cluster image without psds_eval, whose scores take seconds a run."""

import sys

sys.modules["psds_eval"] = None
