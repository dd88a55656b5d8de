"""Builders of synthetic test data."""
