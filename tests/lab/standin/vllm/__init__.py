"""A stand-in for vLLM, for faults and fleet size. support/contract.py holds it to the real engine."""
