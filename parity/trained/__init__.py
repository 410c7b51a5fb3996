"""Judges the IDs and labels that a trainer fed the model. docs/trained.md states the rules."""
