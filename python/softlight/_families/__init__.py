"""The public signatures and docstrings of each family of calls."""
