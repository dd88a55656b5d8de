"""Case tables from public data sets."""
