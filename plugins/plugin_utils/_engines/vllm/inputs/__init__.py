"""What a service takes besides one model and text."""
