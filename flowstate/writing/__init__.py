"""The one write path: changes, the run file that holds them, the gate, and the apply loop."""
