"""Finding the rows that a user has selected: given states and criteria, it yields pages of keys with their values.

Every command over many keys reads through this one scan.
"""
