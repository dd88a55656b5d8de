"""Masks that were drawn on a mammogram in other tools."""
