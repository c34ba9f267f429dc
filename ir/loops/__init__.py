"""The loop IR: kernels as explicit loop nests over buffers, and programs that call them."""
