# Curves and plots go to the run folder alone.
name: csv
