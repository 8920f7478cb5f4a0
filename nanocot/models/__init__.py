"""Models in and out: pretrained weights, their tokenizers, and fast kernels."""
