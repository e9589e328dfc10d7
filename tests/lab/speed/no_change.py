"""Times a deploy that has nothing to do against a ping, over the same stand-in hosts and fleet gateway."""

import statistics
import subprocess
import time

from lab.benches import BENCHES
from support.operator import UNIT, Operator

SIZES = (2, 20)


def median_seconds(work, times):
    spans = []
    for _ in range(times):
        started = time.monotonic()
        work()
        spans.append(time.monotonic() - started)
    return statistics.median(spans)


def compare(ops, names):
    def ping():
        command = ["ansible", "-i", ops.bench.inventory, ",".join(["gate", *names]), "-m", "ping"]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)

    def deploy():
        if any(ops.play("deploy", vllm_hosts=",".join(names)).changed.values()):
            raise RuntimeError("the deploy changed something")

    ops.play("deploy", vllm_hosts=",".join(names))  # the fleet gateway takes these hosts
    ping()  # opens the SSH connections
    pings, deploys = median_seconds(ping, 3), median_seconds(deploy, 3 if len(names) < 10 else 1)
    print(f"{len(names):2} hosts: ping {pings:.1f} s, deploy {deploys:.1f} s ({deploys / pings:.1f}x)", flush=True)
    return deploys


def main():
    bench = BENCHES["crowd"]
    with bench.running():
        ops, names = Operator(bench), [container.name for container in bench.containers[1:]]
        spans = [compare(ops, names[:size]) for size in SIZES]
        print(f"{SIZES[-1] // SIZES[0]} times the hosts took {spans[-1] / spans[0]:.1f} times as long.")
        ops.host(names[0]).check_output(f"sed -i s/RestartSec=5/RestartSec=9/ /etc/systemd/system/{UNIT}")
        print(f"After a hand edit of a unit, changed tasks: {ops.play('deploy', '--limit', names[0]).changed}")
