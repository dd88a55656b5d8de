"""What pathologists drew on slides, in QuPath, ImageScope or ASAP, and what Mastos draws for QuPath."""
