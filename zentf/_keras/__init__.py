"""zentf.patch_keras: Keras's own ways of calling a model take the compiled call."""
