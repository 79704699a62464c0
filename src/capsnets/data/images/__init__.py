"""From image files and arrays to the tensors that a model takes."""
