"""Estimators. No I/O."""
