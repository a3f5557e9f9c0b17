"""Runs inside the Python processes of a user's training command, for `gradparity exec`."""
