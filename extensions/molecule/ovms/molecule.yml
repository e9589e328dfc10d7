---
scenario:
  test_sequence: [destroy, create, verify, destroy]
