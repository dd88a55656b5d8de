"""Whole slides, read by µm per pixel."""
