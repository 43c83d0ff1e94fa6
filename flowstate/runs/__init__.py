"""What is kept of a write: its parts, their journals, the lease to add to those, and the homes that keep them."""
