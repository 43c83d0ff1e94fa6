"""Writing a run to its pipeline: the guards, the gate, and the one loop that writes."""
