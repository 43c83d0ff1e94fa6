"""The kinds of state, each with its own keys and rows, and the catalog that finds one by name."""
