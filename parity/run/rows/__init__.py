"""The user's rows as cells of a run: `check` and `scan` both stream them through the engine."""
