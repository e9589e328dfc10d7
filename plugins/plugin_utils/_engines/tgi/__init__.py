"""Text Generation Inference is not deployed, only migrated from."""
