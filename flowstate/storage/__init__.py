"""Reading and writing tables and rows, on a cluster or in a snapshot. Nothing here knows what a row's value means."""
