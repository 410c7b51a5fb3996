"""Two tokenizers compared in structure. Each difference gets inputs that should show it, or a reason why none can."""
