"""Readers of the files that users supply: lists of keys, values to import, scripts, specs and flowstate.toml."""
