"""The parts of `Tensor` that are written in Python."""
