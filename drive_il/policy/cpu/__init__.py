"""Float32 inference of the built-in sequential backbones on the CPU, with compiled kernels."""
