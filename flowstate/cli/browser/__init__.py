"""`browse`: a terminal browser of states and keys. The only user of Textual."""
