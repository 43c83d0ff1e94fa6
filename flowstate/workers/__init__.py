"""Where the parts of a run are planned, checked and written: this process, local ones, or an operation."""
