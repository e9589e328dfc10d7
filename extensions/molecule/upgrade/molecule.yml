---
# There is no converge step, because the first deployment is the last release's.
scenario:
  test_sequence: [destroy, create, verify, destroy]
