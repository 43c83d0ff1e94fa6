"""The record of each write, called a run: its changes, how far they are written, and where they are kept for undo."""
