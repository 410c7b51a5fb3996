"""What runs inside a worker process.

A worker may run in another interpreter, which has its own library and not `parity`. So this package
is loaded by its path, imports only the standard library and itself, and runs on Python 3.9.
"""
