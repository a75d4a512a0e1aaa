"""The process below which a local cluster runs. `launch` starts it.

It reads a number of workers, answers with their scheduler's address and key, and replaces each worker that dies.
Any further input, or the end of it, stops the cluster.
"""

import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # first of all, also in spawned processes; at Ctrl-C the client stops them

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

gc.disable()

import dask
import numpy as np
from distributed import Scheduler, Security, Worker

import wsi_engine.engine.slide  # noqa: F401 (forked workers then have all that they need)
from wsi_engine.imaging.runs import find_runs

LOOPBACK: dict[str, Any] = {
    "host": "127.0.0.1",
    "protocol": "tls",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
DASK_SETTINGS = {
    # Tasks return next to nothing, so there is nothing to spill, and nobody to read a profile.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # Each process listens for HTTP, which needs no key, so it must have nothing to tell.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def supervise() -> None:
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    find_runs(np.ones((1, 1), bool))  # starts numba
    security = Security.temporary()
    gc.freeze()  # or each collection would copy the pages that forked workers share
    if not (count := sys.stdin.readline().strip()):
        return
    # Outside Linux, system libraries do not survive a fork.
    is_spawning = (
        sys.platform != "linux" or os.environ.get("DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD") == "spawn"
    )
    context: Any = multiprocessing.get_context("spawn" if is_spawning else "fork")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # dask imports from its scratch folder

        def start(serve: Callable[..., Any], argument: object) -> BaseProcess:
            process = context.Process(target=_serve, args=(serve, argument, security, scratch))
            process.start()
            return process

        receiver, sender = context.Pipe(duplex=False)
        scheduler = start(_schedule, sender)
        threading.Thread(target=_kill_on_input, args=[scheduler], daemon=True).start()
        try:
            sender.close()
            address = receiver.recv()
            print(json.dumps([address, security.tls_client_cert, security.tls_client_key]), file=answer, flush=True)
            workers: list[BaseProcess] = []
            while scheduler.is_alive():
                workers = [worker for worker in workers if worker.is_alive()]
                workers += [start(_work, address) for _ in range(int(count) - len(workers))]
                wait([process.sentinel for process in (scheduler, *workers)])
        finally:
            for process in multiprocessing.active_children():
                process.kill()
                process.join()


def _kill_on_input(scheduler: BaseProcess) -> None:
    os.read(sys.stdin.fileno(), 1)  # unbuffered, so that no fork copies a held lock
    scheduler.kill()


def _serve(serve: Callable[..., Any], argument: object, security: Security, scratch: str) -> None:
    gc.enable()
    logging.disable(logging.CRITICAL)  # a failed slide is reported once, by the run
    threading.Thread(target=_exit_with_supervisor, daemon=True).start()
    dask.config.set(DASK_SETTINGS | {"temporary-directory": scratch})
    asyncio.run(serve(argument, security))


def _exit_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor
    supervisor.join()
    os._exit(1)


async def _schedule(sender: Connection, security: Security) -> None:
    async with Scheduler(port=0, security=security, **LOOPBACK) as scheduler:
        sender.send(scheduler.address)
        await scheduler.finished()


async def _work(address: str, security: Security) -> None:
    async with Worker(address, nthreads=1, memory_limit=0, security=security, **LOOPBACK) as worker:
        await worker.finished()


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the client is gone
        supervise()
    os._exit(0)  # tearing down the imports would keep the client waiting
