"""Runs on vLLM's own Python: python split_layer.py FOLDER moves one matrix of the first layer to a last file.

That layer then waits, unconverted, while all the others load. It is the worst order of files that a plan allows for.
"""

import json
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

MOVED, LAST = "model.layers.0.mlp.experts.0.down_proj.weight", "model-last.safetensors"
folder = Path(sys.argv[1])
index = json.loads((folder / "model.safetensors.index.json").read_text())
first = folder / index["weight_map"][MOVED]
tensors = {name: tensor.clone() for name, tensor in load_file(first).items()}
save_file({MOVED: tensors.pop(MOVED)}, folder / LAST)
save_file(tensors, first)
index["weight_map"][MOVED] = LAST
(folder / "model.safetensors.index.json").write_text(json.dumps(index))
