"""Predicts how fast a planned service will be. docs/speed-model.md explains the model."""
