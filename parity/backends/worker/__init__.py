"""What runs inside a worker process.

A worker may run in another interpreter, which has its own library and not `parity`. So this package
is loaded by its path, runs on Python 3.9, and imports only the standard library, itself, and what the
library of the adapter in use brings.
"""
