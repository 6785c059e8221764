"""The `zentf` command. TensorFlow is only ever imported in a child process."""
