"""Python runs this at its start. It hides all that came after AVX2 from torch.cpu, by which vLLM picks its library."""

import sys
from importlib.machinery import PathFinder, SourceFileLoader

NEWER = ("avx512", "avx10", "avx_vnni", "amx")


class Hiding(SourceFileLoader):
    @classmethod
    def find_spec(cls, name, path, _target):
        if name != "torch.cpu":
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module):
        super().exec_module(module)
        shown = {name: not name.startswith(NEWER) and value for name, value in module.get_capabilities().items()}
        module.get_capabilities = lambda: shown


sys.meta_path.insert(0, Hiding)
