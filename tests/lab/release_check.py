"""Runs lists of make targets side by side, records each result against the tree that it tested, and prints one table.

A target that has passed on this very tree is not run again, so a check that was stopped carries on where it was.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import ROOT

SKIPPED = re.compile(r"SKIPPED \[(\d+)\] (.*)")
# These could leave tests out of a result that is taken to be whole.
NARROWING = ("MAKEFLAGS", "PYTEST_ADDOPTS", "CASES", "OPTIONS", "OPERATIONS", "ISA", "RECORD")
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def tree_of(root):
    """Git's name for the files as they are now, committed or not. The real index is left alone."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": root, "env": os.environ | {"GIT_INDEX_FILE": f"{folder}/index"}, "text": True}
        for command in ("read-tree HEAD", "add --all", "write-tree"):
            output = subprocess.check_output(["git", *command.split()], **options)
    return output[:12]


def run(root, target, log):
    started = time.monotonic()
    env = {name: value for name, value in os.environ.items() if name not in NARROWING}
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
        status = subprocess.run(["make", target], cwd=root, env=env, check=False, **streams).returncode
    text = COLOUR.sub("", log.read_text(errors="replace"))
    skips = SKIPPED.findall(text)
    return {
        "result": "failed" if status else "passed",
        "minutes": round((time.monotonic() - started) / 60),
        "passed": sum(map(int, re.findall(r"\b(\d+) passed\b.* in [\d.]+s", text))),
        "skipped": sum(int(count) for count, _reason in skips),
        "without_data": sum(int(count) for count, reason in skips if "CPUSERVE_TEST_DATA" in reason),
    }


def check(root, lists, chosen, alone=()):
    """Runs those of the ``chosen`` that are due, and says whether they have all passed. The table has every target.

    The targets in ``alone`` follow the lists, with nothing beside them.
    """
    tree = tree_of(root)
    folder = Path(root, ".build/release-check", tree)
    folder.mkdir(parents=True, exist_ok=True)

    def recorded(target):
        path = folder / f"{target}.json"
        return json.loads(path.read_text()) if path.exists() else {"result": "not run"}

    def run_in_turn(targets):
        due = [target for target in targets if target in chosen and recorded(target)["result"] != "passed"]
        # One that has failed goes last, so that it does not keep a short run from reaching the others.
        for target in sorted(due, key=lambda target: recorded(target)["result"] == "failed"):
            print(f"{time.strftime('%H:%M')} make {target} > {folder / target}.log", flush=True)
            result = run(root, target, folder / f"{target}.log")
            if tree_of(root) != tree:
                print(f"Files changed during {target}, so its result does not count. Run the check again.")
                break
            (folder / f"{target}.json").write_text(json.dumps(result))
            print(f"{time.strftime('%H:%M')} {target} {result['result']}", flush=True)

    with ThreadPoolExecutor(len(lists)) as pool:
        list(pool.map(run_in_turn, lists))
    run_in_turn(alone)
    print(table(tree, {target: recorded(target) for targets in (*lists, alone) for target in targets}))
    return all(recorded(target)["result"] == "passed" for target in chosen)


def table(tree, results):
    columns = ("result", "minutes", "passed", "skipped")
    lines = [f"\n| Target | {' | '.join(map(str.title, columns))} |", "| --- " * (1 + len(columns)) + "|"]
    lines += [f"| {name} | {' | '.join(str(own.get(key, '')) for key in columns)} |" for name, own in results.items()]
    passed = sum(own["result"] == "passed" for own in results.values())
    lines.append(f"\n{passed} of {len(results)} targets have passed on the tree {tree}.")
    if lacking := sum(own.get("without_data", 0) for own in results.values()):
        lines.append(f"{lacking} test(s) were skipped for want of CPUSERVE_TEST_DATA.")
    return "\n".join(lines)


if __name__ == "__main__":
    picked, *groups = map(str.split, sys.argv[1:])
    every = [target for group in groups for target in group]
    if unknown := set(picked) - set(every):
        sys.exit(f"PARTS names {', '.join(sorted(unknown))}. Choose from: {' '.join(every)}")
    sys.exit(not check(ROOT, groups[:-1], picked or every, alone=groups[-1]))
