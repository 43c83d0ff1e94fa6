"""Planning a write: working out which rows a command or a script would change, without writing any.

A selection of keys and a function go in, and groups of changes come out, by the rules of Flow's state accessors.
"""
