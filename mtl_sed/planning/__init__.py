"""A front end that suits the training recordings: what is measured, and the rules that follow from it."""
