"""The test bench: systemd containers, a package mirror, and vLLM builds to put on them."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / ".build"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DATA = Path(os.environ["CPUSERVE_TEST_DATA"]) if os.environ.get("CPUSERVE_TEST_DATA") else None
