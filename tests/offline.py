"""Run every command inside a network namespace, and print how often each tried to reach beyond loopback.

Usage: offline.py SLIDES PAIRS
"""

import fcntl
import json
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

SET_INTERFACE_FLAGS, UP = 0x8914, 1
PROGRAM = sys.executable, "-m", "wsi_engine"
slides, pairs = sys.argv[1:]


def tries_so_far():
    """Connections without a route, and datagrams that nobody took, as those to a name server on loopback."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        names[0] + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    return int(counts["Ip:OutNoRoutes"]) + int(counts["Udp:NoPorts"])


def command(*arguments):
    return lambda: subprocess.run([*PROGRAM, *arguments], check=True)


def view():
    with subprocess.Popen([*PROGRAM, "view", "out"], stdout=subprocess.PIPE, text=True) as server:
        build_opener(ProxyHandler({})).open(server.stdout.readline().split()[1]).read()
        server.send_signal(signal.SIGTERM)


def segment():
    script = "import numpy, time, wsi_engine; wsi_engine.segment(numpy.zeros((9, 9, 3), 'uint8'), 0.5); time.sleep(1)"
    subprocess.run([sys.executable, "-c", script], check=True)


def on_purpose():
    with suppress(OSError), socket.socket() as probe:
        probe.connect(("192.0.2.1", 9))  # reserved for examples, and without a route here


steps = {
    "run": command("run", slides, "--out", "out", "--workers", "1"),
    "report": command("report", "out", "--cancer-threshold", "0.6", "--workers", "1"),
    "inspect": command("inspect", "network"),
    "view": view,
    "train": command("train", pairs, "--mpp", "0.5", "--model", "fast", "--out", "lab.wsimodel"),
    "evaluate": command("evaluate", pairs, "--mpp", "0.5", "--model", "lab.wsimodel"),
    "demo": command("demo"),
    "segment": segment,
    "a try on purpose": on_purpose,
}
assert [name for _, name in socket.if_nameindex() if not name.startswith(("tunl", "sit", "ip6tnl"))] == ["lo"]
with socket.socket() as handle:
    fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
tries = {}
for name, step in steps.items():
    before = tries_so_far()
    step()
    tries[name] = tries_so_far() - before
print(json.dumps(tries))
