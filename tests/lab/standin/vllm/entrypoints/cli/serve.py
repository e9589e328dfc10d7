"""The self-test imports this. The stand-in serves from server.py."""
