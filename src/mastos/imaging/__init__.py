"""Reading and preparing images, in physical units."""
