"""Networks that find and classify nuclei."""
