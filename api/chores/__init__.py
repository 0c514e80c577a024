"""Work that servers repeat in the background."""
