"""Compares a model with how it was trained: with a snapshot, or with its base model."""
