"""Seeded synthetic cohorts. They exercise the machinery and say nothing about accuracy."""
