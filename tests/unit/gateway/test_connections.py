"""The counts that drains wait on, against the kernel's own sockets."""

import socket

from ansible_collections.cpuserve.llm.plugins.module_utils._system import network


def test_a_connection_counts_at_both_ends_until_it_is_closed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

        def counts():
            return network.connections_to(port), network.connections_at(port)

        assert counts() == (0, 0)
        with socket.create_connection(("127.0.0.1", port)), server.accept()[0]:
            assert counts() == (1, 1)
            with socket.create_connection(("127.0.0.1", port)), server.accept()[0]:
                assert counts() == (2, 2)
        assert counts() == (0, 0)
