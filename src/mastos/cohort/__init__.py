"""Case tables, labels, contracts, splits and importers."""
