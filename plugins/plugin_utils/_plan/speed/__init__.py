"""Predicts how fast a planned service will be. docs/buying.md explains the model."""
