"""Checks and measures memx on a machine that has a GPU. `./dev gpu-kit` packs it."""
