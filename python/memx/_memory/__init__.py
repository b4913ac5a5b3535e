"""Managed memory, model files and residency. Nothing here needs PyTorch."""
