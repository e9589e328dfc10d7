"""Resolves the dependencies of the tested vLLM version, for every supported platform and Python."""

import re
import subprocess
import zipfile

from ansible_collections.cpuserve.llm.plugins.plugin_utils._deployment.runtime import PINS
from ansible_collections.cpuserve.llm.plugins.plugin_utils._planner.settings import TESTED_VERSION
from lab import wheels

HEADER = """\
# Written by `make pins`. What the wheel pins by itself is left to it.
torchvision==0.28.0
"""

with zipfile.ZipFile(wheels.release_wheel()) as wheel:
    declared = re.findall(r"^Requires-Dist: (.*)", wheel.read(f"{wheels.info()}METADATA").decode(), re.MULTILINE)
needed = [line.replace("+cpu", "") for line in declared if "extra ==" not in line]
exact = {match[1].lower().replace("_", "-") for line in needed if (match := re.match(r"([\w-]+)==[^;]*$", line))}
options = ["--universal", "--python-version=3.11", "--no-header", "--no-annotate", "--system-certs"]
resolved = subprocess.run(
    ["uv", "pip", "compile", "--quiet", "-", *options, f"--excludes={PINS / f'{TESTED_VERSION}-excludes.txt'}"],
    input="\n".join(needed),
    capture_output=True,
    text=True,
    check=True,
).stdout
# The torch that resolves here is the CUDA build, whose own libraries no CPU host gets.
kept = [line for line in resolved.splitlines() if line.partition("==")[0] not in exact]
kept = [line for line in kept if not line.startswith(("nvidia-", "cuda-", "torch=="))]
(PINS / f"{TESTED_VERSION}-constraints.txt").write_text(HEADER + "\n".join(kept) + "\n")
