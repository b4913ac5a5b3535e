"""Paging a PyTorch model's weights to a GPU."""
