"""Reading and writing the kernel. These calls block, so slow ones run in worker threads."""
