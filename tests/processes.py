"""Real processes on loopback, for the tests of clusters, object stores and kills."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

VLG = sys.executable, "-m", "vlg.cli"
# Several processes share few cores here. One thread each also makes their sums add up in one order.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(list(map(str, command)), env=os.environ | ONE_THREAD, text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def output_of(*command, seconds=300):
    with running(*command, stdout=subprocess.PIPE) as process:
        output = process.communicate(timeout=seconds)[0]
    assert process.returncode == 0
    return output


def two_ranks(*arguments):
    launch = "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()
    return sys.executable, "-m", "torch.distributed.run", *launch, "-m", "--", "vlg.cli", *arguments, "--json"


def on_two_ranks(*arguments):
    return json.loads(output_of(*two_ranks(*arguments)))
