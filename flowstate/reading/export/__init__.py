"""`export`: one state as a typed table, for Arrow, a file or a cluster."""
