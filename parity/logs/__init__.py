"""Reads and judges logged requests and rollouts."""
