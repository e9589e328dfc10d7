---
# There is no converge step, because the tests run a site's own playbook.
scenario:
  test_sequence: [destroy, create, verify, destroy]
