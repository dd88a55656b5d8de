"""Errors, files, hashes, settings and workers."""
