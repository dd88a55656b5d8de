"""Molecular subtype from mammograms, by radiomics."""
