"""`calibration=`: fixes the ranges of the tensors that convolutions read, from example calls."""
