"""Our speed and memory as ratios to other tokenizers, measured in one run."""
