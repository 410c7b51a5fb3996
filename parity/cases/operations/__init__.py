"""The operations that a backend can be asked for. Each has a module, and a place in `cases.Case`."""
