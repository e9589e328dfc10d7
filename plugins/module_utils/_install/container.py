"""Runs a command in an image, as the engines' user and within the caller's cgroup. Managed by cpuserve.llm.

The container gets this process's environment and CPUs. It can write to HOME, RUNTIME_DIRECTORY, CPUSERVE_USAGE_DIR and
the folders of --write. It can read those of --read, and any file or folder that the command or the environment names.

This file runs alone on the host, as root, and becomes podman.
"""

from __future__ import annotations

import argparse
import json
import os
import pwd
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

USER = "cpuserve"
PODMAN = "/usr/bin/podman"
# All that podman itself gets. HOME must not be a folder that the engine can write to: podman reads settings there.
PODMAN_ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}
OPTIONS = (
    *("--rm", "--pull=never", "--interactive", "--log-driver=none", "--no-healthcheck", "--image-volume=ignore"),
    # The unit's limits, the watchdog and `systemctl kill` then reach every process. Only crun can leave cgroups alone.
    *("--cgroups=disabled", "--ulimit=host"),
    # Shown the unit's limit as the machine's, the engine would count cached files against its KV cache.
    "--cgroupns=host",
    # It listens on the host's loopback, where the gateway is.
    *("--network=host", "--http-proxy=false"),
    *("--read-only", "--cap-drop=all", "--security-opt=no-new-privileges"),
    # A label of its own would mean relabelling the operator's model folders. Ubuntu's AppArmor profile denies sockets
    # and signals to a container that may gain no privileges.
    *("--security-opt=label=disable", "--security-opt=apparmor=unconfined"),
    # The engine looks the gateway's user up there, to let no other call it.
    "--volume=/etc/passwd:/etc/passwd:ro",
    # As process 1, an engine that is still starting would ignore SIGTERM.
    "--init",
)
SECCOMP_PROFILES = ("/etc/containers/seccomp.json", "/usr/share/containers/seccomp.json")
# A path that lies here means the image's own file, even where the host has one of that name.
SYSTEM_FOLDERS = re.compile(r"/((bin|dev|lib\w*|proc|sbin|sys|usr|opt/venv)(/.*)?|etc|opt|run|tmp|var)?")


def named_paths(words: Iterable[str]) -> Iterator[str]:
    """Those that exist, among arguments such as --template=PATH, values such as PATH:PATH, and JSON."""
    for word in words:
        for part in re.split(r'[=:"]', word):
            # Two slashes begin a URL's host.
            if (
                re.match("/[^/]", part)
                and not SYSTEM_FOLDERS.fullmatch(os.path.normpath(part))
                and os.path.exists(part)
            ):
                yield os.path.normpath(part)


def with_link_targets(path: str) -> Iterator[tuple[str, str]]:
    """Each place in the container, with the host's. A folder of the Hub's cache holds only links to files beside it."""
    yield path, os.path.realpath(path)
    for link in filter(os.path.islink, (*Path(path).glob("*"), *Path(path).glob("*/*"))):
        target = os.path.normpath(link.parent / os.readlink(link))
        if os.path.exists(link) and not SYSTEM_FOLDERS.fullmatch(target):
            yield target, os.path.realpath(link)


def volumes(read: Iterable[str], write: Sequence[str]) -> Iterator[str]:
    places = dict(pair for path in read if not _lies_in(path, write) for pair in with_link_targets(path))
    yield from (f"--volume={path}:{path}" for path in sorted(set(write)))
    for inside, outside in sorted(places.items()):
        if not _lies_in(inside, [*write, *places.keys() - {inside}]):
            yield f"--volume={outside}:{inside}:ro"


def _lies_in(path: str, folders: Iterable[str]) -> bool:
    return any(map(Path(path).is_relative_to, folders))


def seccomp_options() -> list[str]:
    """podman's own profile, less its ban on the call with which a worker moves its pages to its NUMA node."""
    for path in filter(os.path.exists, SECCOMP_PROFILES):
        profile = json.loads(Path(path).read_bytes())
        for rule in profile["syscalls"]:
            rule["names"] = [name for name in rule["names"] if name != "migrate_pages"]
        profile["syscalls"].append({"names": ["migrate_pages"], "action": "SCMP_ACT_ALLOW"})
        return [f"--security-opt=seccomp={_in_memory(json.dumps(profile))}"]
    return []


def _in_memory(text: str) -> str:
    """The path of a file that podman alone can read, and that goes when podman does."""
    descriptor = os.memfd_create("cpuserve", 0)
    os.write(descriptor, os.fsencode(text))
    return f"/proc/self/fd/{descriptor}"


@contextmanager
def _acting_as(uid: int, gid: int, groups: list[int]) -> Iterator[None]:
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)
    yield
    os.seteuid(0)
    os.setegid(0)


def podman_command(options: argparse.Namespace, environment: Mapping[str, str]) -> list[str]:
    user, home = pwd.getpwnam(USER), environment["HOME"]
    env = {name: value for name, value in environment.items() if name != "PATH"} | {"USER": USER}
    write = [home, *options.write, *filter(None, map(env.get, ("RUNTIME_DIRECTORY", "CPUSERVE_USAGE_DIR")))]
    groups = os.getgrouplist(USER, user.pw_gid)
    # So that no link can show the container more than its user could reach on the host.
    with _acting_as(user.pw_uid, user.pw_gid, groups):
        mounts = list(volumes([*options.read, *named_paths([*options.command, *env.values()])], write))
    variables = _in_memory("".join(f"{name}={value}\n" for name, value in env.items()))
    return [
        *(PODMAN, "--runtime=crun", "run", *OPTIONS, *seccomp_options(), *mounts),
        *([f"--name={options.name}", "--replace"] if options.name else []),
        *(f"--user={user.pw_uid}:{user.pw_gid}", f"--env-file={variables}", f"--workdir={home}"),
        *(f"--group-add={group}" for group in groups),
        *(f"--umask={os.umask(0o022):04o}", f"--shm-size={shutil.disk_usage('/dev/shm').total}"),
        # Newer runtimes give a container every CPU, whatever the caller had.
        *("--entrypoint=taskset", options.image, "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))))),
        *options.command,
    ]


def leave_podman_unconfined() -> None:
    """Debian's SELinux policy gives a service's podman a domain that cannot mount our folders, as root's own can."""
    with suppress(OSError):  # without SELinux
        if b":podman_exec_t:" in os.getxattr(PODMAN, "security.selinux"):
            Path("/proc/self/attr/exec").write_text("unconfined_u:unconfined_r:unconfined_t:s0")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name")
    parser.add_argument("--remove", action="store_true", help="only remove what a killed container has left")
    parser.add_argument("--read", action="append", default=[])
    parser.add_argument("--write", action="append", default=[])
    parser.add_argument("image")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    removal = [PODMAN, "rm", "--force", "--ignore", options.name]
    command = removal if options.remove else podman_command(options, os.environ)
    os.chdir("/")
    # Without the unit's id, podman would move its monitor out of the unit's cgroup.
    unit = {name: os.environ[name] for name in ("INVOCATION_ID",) if name in os.environ}
    leave_podman_unconfined()
    os.execve(PODMAN, command, PODMAN_ENVIRONMENT | unit)


if __name__ == "__main__":
    main()
