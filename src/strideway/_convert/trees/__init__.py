"""Trees: containers of tensors, nested to any depth."""
