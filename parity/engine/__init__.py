"""Judges batches of rows and adds up what it finds, here or on Ray. It knows nothing of runs or reports."""
