"""The one implementation of every backend operation. HTTP and the command line only translate."""
