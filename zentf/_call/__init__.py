"""zentf.compile: traces a model once, and calls it with as little of TensorFlow as it can."""
