# No callbacks, as in the sweep callbacks=none,early_stopping.
