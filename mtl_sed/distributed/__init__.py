"""The processes that train one network together: how they start, what they share, and how they stop."""
