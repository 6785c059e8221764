"""zentf.export, which needs TensorFlow, and zentf.load, which needs only NumPy."""
