"""Bags: the features of a slide's tiles."""
