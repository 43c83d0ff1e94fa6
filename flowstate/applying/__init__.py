"""Writing planned changes to a pipeline: the safety checks, stopping and starting it, and the one loop that writes."""
