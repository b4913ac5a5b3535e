"""memx and its peers, taking turns on the same bytes. docs/performance.md gives the method."""
