"""ACC groups that are found in the data, or drawn at random."""
