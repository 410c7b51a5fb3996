"""The ways in which a logged request can be unlike training, for the rule `logged-like-training`."""
