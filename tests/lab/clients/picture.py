"""picture.py WIDTH HEIGHT COLOUR writes a JPEG of a circle on white to its output."""

import sys

from PIL import Image, ImageDraw

width, height = int(sys.argv[1]), int(sys.argv[2])
picture = Image.new("RGB", (width, height), "white")
ImageDraw.Draw(picture).circle((width / 2, height / 2), min(width, height) / 3, fill=sys.argv[3])
picture.save(sys.stdout.buffer, "JPEG")
