"""Creating a new study."""
