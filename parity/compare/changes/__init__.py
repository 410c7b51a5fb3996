"""For each difference in structure: inputs that should show it, or a reason why none can."""
