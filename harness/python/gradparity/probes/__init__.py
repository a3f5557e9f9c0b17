"""Records what a trial does: its modules, regions, operators and state."""
