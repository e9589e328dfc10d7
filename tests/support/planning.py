"""Short ways to write hosts and models, and to plan them."""

import json

import pytest

from ansible_collections.cpuserve.llm.plugins.module_utils._model.describe import describe
from ansible_collections.cpuserve.llm.plugins.plugin_utils._base.refusal import Refusal
from ansible_collections.cpuserve.llm.plugins.plugin_utils._engines.registry import find_engine
from ansible_collections.cpuserve.llm.plugins.plugin_utils._plan import planner
from lab import shapes
from lab.models import TINY_GGUF

GIB = 1 << 30
ARCHES = {"neon": "aarch64", "sve": "aarch64", "rvv": "riscv64"}


class LoneConfig:
    kind, revision, part = "hub", "a" * 40, None

    def __init__(self, name, config):
        self.name, self.content = name, json.dumps(config).encode()

    def files(self):
        return [{"path": "config.json", "size": len(self.content)}]

    def read(self, _path, start, length):
        return self.content[start : start + length]


class LoneGguf(LoneConfig):
    def __init__(self, content):
        self.name, self.content = "lab/file", content

    def files(self):
        return [{"path": "m.gguf", "size": len(self.content)}]


def model(config, name="lab/model", **changes):
    return describe(LoneConfig(name, config | changes))


def host(gib=62, cores=32, isa="amx", nodes=1, **more):
    """CPU ids are dealt out across the nodes, and each core has a sibling, as on real servers."""
    numa_nodes = [
        {"id": node, "cores": [[cpu, cpu + cores] for cpu in range(node, cores, nodes)]} for node in range(nodes)
    ]
    facts = {"arch": ARCHES.get(isa, "x86_64"), "isa": isa, "physical_cores": cores, "memory_bytes": int(gib * GIB)}
    return facts | {"numa_nodes": numa_nodes} | more


SMALL, EIGHT_B, SEVENTY_B = model(shapes.SMALL, "lab/small"), model(shapes.EIGHT_B), model(shapes.SEVENTY_B)
ENCODER = model(shapes.ENCODER, "lab/encoder")
IN_GGUF = describe(LoneGguf(TINY_GGUF))
_OPENVINO_FILES = ("model.bin", "model.xml", "tokenizer.xml", "detokenizer.xml")
CONVERTED = SMALL | {
    "foreign_format": "OpenVINO",
    "files": [{"path": f"openvino_{name}", "size": GIB} for name in _OPENVINO_FILES],
}


class Fields(dict):
    """A part of a plan whose keys can also be read as attributes, which keeps assertions short."""

    def __getattr__(self, key):
        if key not in self:
            raise AttributeError(key)
        return self[key]


def with_attributes(value):
    if isinstance(value, dict):
        return Fields({key: with_attributes(item) for key, item in value.items()})
    return [with_attributes(item) for item in value] if isinstance(value, list) else value


def plan_host(options, *args, **more):
    return with_attributes(planner.plan_host(find_engine, options, *args, **more))


def plan(machine=None, served=EIGHT_B, **options):
    return plan_host({"host": machine or host(), "model": served, **options})


def service(*args, **options):
    return plan(*args, **options).services["default"]


def instance(*args, **options):
    return service(*args, **options).instances[0]


def codes(*args, **options):
    return {warning.code for warning in plan(*args, **options).warnings}


def refusal(*args, **options):
    with pytest.raises(Refusal) as caught:
        plan(*args, **options)
    return caught.value
