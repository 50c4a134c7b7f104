"""Takes the host's batches on to an OpenCL or CUDA device, and transforms them there."""
