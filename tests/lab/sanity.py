"""Runs ansible-test's sanity tests on the installed tarball, since they take no links and no other folder name."""

import shutil
import subprocess
import sys

from lab import BUILD, ROOT, release

# The others first download a script from Ansible's own servers.
OFFLINE = (
    *("action-plugin-docs", "compile", "empty-init", "ignores", "line-endings", "no-assert", "no-get-exception"),
    *("no-illegal-filenames", "no-smart-quotes", "replace-urlopen", "shebang", "symlinks", "use-argspec-type-path"),
    "use-compat-six",
)

folder = BUILD / "sanity"
shutil.rmtree(folder, ignore_errors=True)
release.succeed("ansible-galaxy", "collection", "install", "--force", "-p", folder, release.tarball())
collection = folder / "ansible_collections/cpuserve/llm"
shutil.copytree(ROOT / "tests/sanity", collection / "tests/sanity")
shutil.copy(ROOT / "tests/config.yml", collection / "tests")
# Inside this checkout it would ask git for the files, and git ignores them all.
release.succeed("git", "init", collection)
python = f"--python={sys.version_info.major}.{sys.version_info.minor}"
sys.exit(
    subprocess.run(
        ["ansible-test", "sanity", python, *(f"--test={name}" for name in OFFLINE)], cwd=collection
    ).returncode
)
