"""Fails unless the HAProxy at that admin socket answers. Managed by cpuserve.llm; the next deploy undoes any edit.

It does not ask for /health: a gateway with no healthy host must keep the address, to tell its clients so.
"""

import socket
import sys

with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    connection.sendall(b"show version\n")
    sys.exit(not connection.recv(1))
