"""A map over parts: one task is run for each, in this process, in local processes, or as an operation's jobs."""
