---
scenario:
  test_sequence:
    - destroy
    - create
    - verify tests/bundle
    - converge
    - verify tests/serving
    - verify tests/changes
    - destroy
