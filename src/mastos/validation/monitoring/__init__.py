"""Monitoring: the results of a model in use, held against its validation by sequential tests."""

COMPONENT = "component:"
"""The start of the names of the columns that hold a case's coordinates in the model's summary of its input."""
