"""The one scan: states and criteria go in, and pages of entries come out."""
