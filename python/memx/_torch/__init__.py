"""PyTorch's tensors and modules in managed memory."""
