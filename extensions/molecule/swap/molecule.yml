---
scenario:
  test_sequence: [create, verify, destroy]
