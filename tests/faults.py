"""A real scheduler, workers and client, and the faults that befall them. Workers load this file too."""

import functools
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import zarr

from wsi_engine.engine.checkpoints import WorkFolder
from wsi_engine.imaging.boxes import Box
from wsi_engine.synthetic.scn_writer import paved_scan, write_scn
from wsi_engine.synthetic.tissue import draw_section, stain_labels

FAULTS = "worker killed", "scheduler killed", "client killed", "worker cut off", "disk full", "chunks lost"
PATIENCE = 120


def dask_setup(worker):
    """Log every piece of work that a worker finishes, with its seconds."""
    run_task = WorkFolder.run

    def logged(folder, name, stage, *arguments, **keywords):
        @functools.wraps(stage)
        def timed(*arguments, **keywords):
            start = time.thread_time()
            result = stage(*arguments, **keywords)
            with Path(os.environ["WORK_LOG"]).open("a") as log:
                print(task_name(folder.path, name), time.thread_time() - start, file=log)
            return result

        return run_task(folder, name, timed, *arguments, **keywords)

    WorkFolder.run, logged.__name__ = logged, "run"


def task_name(folder, name):
    return f"{folder.parent.name}/{name}".replace(" ", "_")


def can_mount():
    return os.geteuid() == 0 and subprocess.run(["unshare", "-m", "true"], check=False).returncode == 0


def contents(out):
    """All that must not depend on a fault."""
    files = [*out.glob("*.csv"), *out.glob("measured/*/*.geojson"), *out.glob("reports/*.html")]
    found = {path.name: re.sub(rb"Measured on \S+", b"", path.read_bytes()) for path in files}
    for store in out.glob("measured/*/*.zarr"):
        for name, array in zarr.open_group(store, mode="r").members(max_depth=None):
            if isinstance(array, zarr.Array):
                found[f"{store.name}/{name}"] = hash(array[...].tobytes())
    return found


class Rig:
    def __init__(self, folder, model):
        self.folder, self.model, self.log = folder, model, folder / "work.log"
        self.disk, self.processes = folder / "disk", {}
        self.disk.mkdir(parents=True)
        tile = stain_labels(draw_section(2000, 1500, 380, seed=1).labels)[250:1250, 300:1300]
        for seed in range(3):
            write_scn(folder / f"case/{seed}.scn", [paved_scan([tile], Box(9, 9, 9009, 3009), 0.7, seed)])

    def __enter__(self):
        try:
            self.repair()
            self.log.write_text("")
            self.expect(self.start_client(), 0)
        except BaseException:
            self.__exit__()
            raise
        self.expected, self.tasks = contents(self.disk / "out"), len(self.finished())
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def start(self, name, *arguments):
        if name not in self.processes or self.processes[name].poll() is not None:
            settings = {"WORK_LOG": str(self.log), "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "3s"}
            command = [sys.executable, "-m", *map(str, arguments)]
            with (self.folder / f"{name}.log").open("w") as log:
                self.processes[name] = subprocess.Popen(
                    command, env=os.environ | settings, cwd=self.folder, stdout=log, stderr=log
                )
        return self.processes[name]

    def repair(self):
        if "scheduler" not in self.processes:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                self.address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
        private = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        self.start("scheduler", "dask", "scheduler", "--host", self.address, *private)
        for name in ("worker 0", "worker 1"):
            own = "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--preload", __file__
            self.start(name, "dask", "worker", self.address, *own, *private)

    def start_client(self):
        options = "--out", self.disk / "out", "--model", self.model, "--scheduler", self.address, "--tile-size", 600
        return self.start("client", "wsi_engine", "run", self.folder / "case", *options)

    def expect(self, client, *statuses):
        assert client.wait(PATIENCE) in statuses, (self.folder / "client.log").read_text()

    def finished(self):
        return [line.split() for line in self.log.read_text().splitlines()]

    def trial(self, seed):
        """The fault, whether the results then differ, and the share of finished work that was done again."""
        fault, chance = FAULTS[seed % len(FAULTS)], random.Random(seed)
        shutil.rmtree(self.disk / "out", ignore_errors=True)
        self.log.write_text("")
        with self.small_disk(fault == "disk full"):
            client, moment = self.start_client(), chance.uniform(0.1, 0.95) * self.tasks
            while len(self.finished()) < moment and client.poll() is None:
                time.sleep(0.005)
            before = dict(self.finished())
            needed_again = self.lose_files(chance, client) if fault == "chunks lost" else ()
            self.strike(fault, f"worker {chance.randrange(2)}", client)
            self.repair()
            self.expect(self.start_client(), 0)
            found = contents(self.disk / "out")
        differences = [name for name in self.expected | found if found.get(name) != self.expected.get(name)]
        names = [name for name, _ in self.finished()]
        again = sum(
            float(seconds) for name, seconds in before.items() if names.count(name) > 1 and name not in needed_again
        )
        return fault, differences, again / sum(map(float, before.values()))

    def lose_files(self, chance, client):
        """Delete or zero some files of finished tasks, under the run or in a power cut. Return those tasks."""
        client.send_signal(signal.SIGSTOP)
        tasks = defaultdict(set)
        for path in self.disk.glob("out/measured/.drafts/*/*/done/*.json"):
            folder = path.parents[1]
            is_past_its_check = (path.parent / "measure_areas.json").exists()  # it is as good as published
            for name in () if is_past_its_check else json.loads(path.read_bytes())["written"]:
                tasks[folder / name].add(task_name(folder, path.stem))
        lost = chance.sample(sorted(tasks), min(len(tasks), 5))
        for path in lost:
            path.unlink(missing_ok=True) if chance.random() < 0.5 else path.write_bytes(bytes(chance.randrange(99)))
        if chance.random() < 0.5:
            self.kill("client")
        else:
            client.send_signal(signal.SIGCONT)
            self.expect(client, 0)
        return {task for path in lost for task in tasks[path]}

    def strike(self, fault, worker, client):
        if fault == "worker killed":
            self.kill(worker)
            self.expect(client, 0)
        elif fault == "scheduler killed":
            self.kill("scheduler")
            self.expect(client, 0, 2)
            for name in ("worker 0", "worker 1"):
                self.kill(name)
        elif fault == "client killed":
            self.kill("client")
        elif fault == "worker cut off":  # it comes back while its tasks are with the other worker, or done
            self.processes[worker].send_signal(signal.SIGSTOP)
            with suppress(subprocess.TimeoutExpired):
                client.wait(7)
            self.processes[worker].send_signal(signal.SIGCONT)
            self.expect(client, 0)
            self.kill(worker)
        elif fault == "disk full":
            with suppress(OSError), (self.disk / "ballast").open("wb", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(2**20))
            self.expect(client, 0, 2)
            (self.disk / "ballast").unlink()

    @contextmanager
    def small_disk(self, is_wanted):
        if is_wanted:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "none", self.disk], check=True)
        try:
            yield
        finally:
            if is_wanted:
                subprocess.run(["umount", "--lazy", self.disk], check=True)
