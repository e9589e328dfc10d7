"""Settings that operators keep in files of their own."""
