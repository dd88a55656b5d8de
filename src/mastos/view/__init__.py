"""`mastos view`: reviewing and correcting a model's output in the browser."""
