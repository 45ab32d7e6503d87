"""What a CUDA device adds: an attention kernel in Triton, and graphs for small passes."""
