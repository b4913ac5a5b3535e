"""Models larger than the memory you may have, bit for bit, inside one budget."""

from memx._library import Error, version

__version__ = version()
__all__ = ["Error"]
