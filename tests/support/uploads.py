"""Clients that start a request to our own gateway, and then take their time."""

import asyncio
import itertools
import resource
import socket
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress

AT_ONCE = 50


def opening(key, declared, sent):
    """Without ``declared``, the headers themselves never end."""
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: test\r\n" + (f"Authorization: Bearer {key}\r\n" if key else "")
    if declared is None:
        return f"{head}X-Padding: ".encode() + b"x" * sent
    return f"{head}Content-Length: {declared}\r\n\r\n".encode() + b'{"x": "'.ljust(sent, b"x")


_soft, HARD_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (HARD_LIMIT, HARD_LIMIT))


def unchecked_tls():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@contextmanager
def idle_connections(address, port, count, tls=False):
    """Each asks for /health once, and then never hangs up."""
    context = unchecked_tls()
    with ExitStack() as stack:
        for _ in range(count):
            channel = socket.create_connection((address, port), 10)
            channel = stack.enter_context(context.wrap_socket(channel) if tls else channel)
            channel.sendall(b"GET /health HTTP/1.1\r\nHost: test\r\n\r\n")
            assert channel.recv(4096).startswith(b"HTTP/1.1 200")
        yield


@contextmanager
def slow_uploads(address, port, count, first_bytes, tls=True, sources=()):
    """Each sends ``first_bytes``, and then one byte a second. The block starts once all have connected."""
    context, origins = unchecked_tls() if tls else None, itertools.cycle([(source, 0) for source in sources] or [None])
    connected, done, writers = threading.Semaphore(0), threading.Event(), []

    async def upload(turns):
        async with turns:
            _reader, writer = await asyncio.open_connection(
                address, port, ssl=context, limit=1024, local_addr=next(origins)
            )
        writers.append(writer)
        connected.release()
        with suppress(OSError):
            # In pieces, so that this process holds no copy of what the gateway does not take.
            for start in range(0, len(first_bytes), 16384):
                writer.write(first_bytes[start : start + 16384])
                await writer.drain()
            while True:
                await asyncio.sleep(1)
                writer.write(b"x")
                await writer.drain()

    async def all_of_them():
        turns = asyncio.Semaphore(AT_ONCE)
        tasks = [asyncio.create_task(upload(turns)) for _ in range(count)]
        await asyncio.to_thread(done.wait)
        for task in tasks:
            task.cancel()
        for writer in writers:
            writer.transport.abort()
        await asyncio.gather(*tasks, return_exceptions=True)

    thread = threading.Thread(target=lambda: asyncio.run(all_of_them()))
    thread.start()
    try:
        assert all(connected.acquire(timeout=60) for _ in range(count)), "the gateway stopped taking connections"
        yield
    finally:
        done.set()
        thread.join()
