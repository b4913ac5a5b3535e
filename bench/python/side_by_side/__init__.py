"""memx and its peers, taking turns on the same bytes. docs/peers.md gives the method."""
