---
scenario:
  test_sequence:
    - create
    - verify tests/test_bundle.py
    - converge
    - verify tests/test_serving.py tests/test_changes.py
    - destroy
