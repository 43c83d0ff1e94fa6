"""The commands that only read state, such as `get`, `scan`, `stats`, `check`, `diff` and `export`.

Each takes a pipeline's catalog of states, and returns or streams frozen results.
"""
