"""Runs on vLLM's own Python: python repeat_layers.py MODEL FOLDER TIMES writes a copy that is so many times as deep."""

import json
import re
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

source, folder, times = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
config = json.loads((source / "config.json").read_text())
depth, tensors = config["num_hidden_layers"], {}
for file in source.glob("*.safetensors"):
    for name, tensor in load_file(file).items():
        layer = re.search(r"\.layers\.(\d+)\.", name)
        places = range(int(layer[1]), depth * times, depth) if layer else ()
        tensors |= {name.replace(layer[0], f".layers.{place}."): tensor.clone() for place in places} or {name: tensor}
config["num_hidden_layers"] *= times
config |= {"layer_types": config["layer_types"] * times} if "layer_types" in config else {}
folder.mkdir(exist_ok=True)
save_file(tensors, folder / "model.safetensors", {"format": "pt"})
(folder / "config.json").write_text(json.dumps(config))
