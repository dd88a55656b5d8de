"""What monitoring found: as aggregates, in words, and as a page with charts."""
