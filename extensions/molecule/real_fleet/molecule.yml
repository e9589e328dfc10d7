---
scenario:
  test_sequence:
    - create
    - verify tests/bundle
    - converge
    - verify tests/serving
    - verify tests/changes
    - destroy
