"""Turns findings into edits of a copy of the model's small files, and checks that copy again."""
