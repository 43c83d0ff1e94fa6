"""Jobs that only read. Each takes a catalog, and returns or streams frozen results."""
