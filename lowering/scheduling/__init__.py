"""What kernels are built from: tasks, register tiles, streams and epilogues."""
