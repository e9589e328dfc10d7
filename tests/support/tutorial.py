"""Reads a page as a list of things that its reader does, and compares what it shows with what is printed.

A `console` block holds commands, each after "$ " and followed by some of the lines that it prints. A line of "..."
stands for lines left out. Any other block is a file, and the sentence before it must end with: as `NAME`:
"""

import difflib
import re
import subprocess
import tempfile
from dataclasses import dataclass, field

BLOCK = re.compile(r"(?:as\s`(?P<file>[\w.-]+)`:\n\n)?^```(?P<language>\w*)\n(?P<body>.*?)^```$", re.S | re.M)
DECORATION = ("", "...")
# What differs from one machine or run to the next, and what stands for it in a comparison.
VARYING = (
    (r"answered: \S.*", "answered: ANSWER"),
    (r'"content": "[^"].*', '"content": ANSWER'),
    (r"\bchanged=0\b", "unchanged"),
    (r"\b(avx2|avx512|amx|neon|sve)\b", "ISA"),
    (r"\b(b?float16|float32)( \+ float16)?\b", "DTYPE"),
    (r"\b[MG]iB\b", "UNIT"),
    (r"\bcores\b", "core"),
    (r"\d+(\.\d+)*", "#"),
    (r",$", ""),
    (r"\s+", " "),
)


@dataclass
class File:
    name: str
    text: str


@dataclass
class Command:
    text: str
    # The number of a line on the page, from 0 -> the output that it shows.
    shown: dict[int, str] = field(default_factory=dict)


def steps(page):
    found = []
    for block in BLOCK.finditer(page):
        first = page.count("\n", 0, block.start("body"))
        if block["language"] == "console":
            found += _commands(block["body"], first)
        elif block["file"]:
            found.append(File(block["file"], block["body"]))
        else:
            raise ValueError(f"The block at line {first} is neither commands nor a file, so nothing would test it.")
    return found


def _commands(body, first):
    commands = []
    for number, line in enumerate(body.splitlines(), first):
        if commands and commands[-1].text.endswith("\\"):
            commands[-1].text += f"\n{line}"
        elif line.startswith("$ "):
            commands.append(Command(line.removeprefix("$ ")))
        elif not commands:
            raise ValueError(f"Line {number + 1} shows output before any command.")
        elif line.strip() not in DECORATION:
            commands[-1].shown[number] = line
    return commands


def shape(line):
    line = line.strip()
    for pattern, placeholder in VARYING:
        line = re.sub(pattern, placeholder, line)
    return line


def printed_for(shown, output, likeness=1.0):
    """For each line shown, the printed line of the same shape, or None. They must come in the page's order.

    With a likeness below 1, a line whose wording has changed gets the printed line that is most like it.
    """
    rest, found = output.splitlines(), {}
    for number, line in shown.items():
        shapes = [shape(printed) for printed in rest]
        found[number] = None
        for best in difflib.get_close_matches(shape(line), shapes, 1, likeness):
            position = shapes.index(best)
            found[number], rest = rest[position].rstrip(), rest[position + 1 :]
    return found


def rewritten(page, lines):
    return "\n".join(lines.get(number) or line for number, line in enumerate(page.split("\n")))


class Terminal:
    """Runs commands one by one. Each sees the folder and the environment that the last one left."""

    def __init__(self, folder, environment):
        self.environment = {**environment, "PWD": str(folder)}

    def run(self, command, timeout=3600):
        with tempfile.NamedTemporaryFile("r") as left:
            done = subprocess.run(
                ["bash", "-e", "-o", "pipefail", "-c", f"trap 'env -0 > {left.name}' EXIT\n{command}"],
                cwd=self.environment["PWD"],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=timeout,
            )
            self.environment = dict(entry.split("=", 1) for entry in left.read().split("\0") if entry)
        return done
