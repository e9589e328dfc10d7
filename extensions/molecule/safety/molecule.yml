---
# There is no converge step, because the first deployment is captured too.
scenario:
  test_sequence: [destroy, create, verify, destroy]
