---
scenario:
  test_sequence: [create, converge, verify, destroy]
