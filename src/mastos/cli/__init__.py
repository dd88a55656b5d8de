"""The `mastos` command. Commands are thin and import heavy modules inside their bodies."""
