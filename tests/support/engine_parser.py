"""Runs on vLLM's own Python. Prints the flags that its parsers do not know, and the variables that nothing reads.

The arguments are what to look for, as JSON, and the folders of our own code that runs in it.
"""

import json
import subprocess
import sys
from pathlib import Path

import vllm
from vllm.benchmarks.serve import add_cli_args
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser

given, problems = json.loads(sys.argv[1]), {}
for kind, add_arguments in (("serve", make_arg_parser), ("bench", add_cli_args)):
    parser = FlexibleArgumentParser(allow_abbrev=False)
    add_arguments(parser)
    for arguments in given[kind]:
        problems |= dict.fromkeys(parser.parse_known_args(arguments)[1], "unknown")

packages = Path(vllm.__file__).parents[1]
readers = [packages / "vllm", packages / "huggingface_hub", packages / "torch/lib", *Path(sys.prefix).glob("lib/*omp*")]
patterns = [f"--regexp={name}" for name in given["variables"]]
read = subprocess.run(
    ["grep", "-RaFohs", "--exclude=*.pyc", *patterns, *readers, *sys.argv[2:]], capture_output=True, text=True
).stdout
print(json.dumps(problems | dict.fromkeys(set(given["variables"]) - set(read.split()), "unread")))
