"""The command line. Only this layer reads arguments, or changes the settings of the process."""
