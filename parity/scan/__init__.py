"""Streams a corpus of any size through the backends. docs/scan.md describes it."""
