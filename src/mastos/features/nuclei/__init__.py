"""Counting the nuclei of a whole slide."""
