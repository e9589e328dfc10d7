"""Our kernels in vLLM's layers, with a module for each kind of layer. patches/kernels.py installs them."""
