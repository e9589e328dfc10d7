"""Benchmarks. Each prints ratios from one run, and none is a test."""
