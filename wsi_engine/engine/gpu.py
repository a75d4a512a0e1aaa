"""Running a model's network on GPUs. Each holds it once, as a dask actor, and the other workers send it windows."""

import copy
import os
import random
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Worker

from wsi_engine.common.errors import InputError, WsiEngineError
from wsi_engine.engine.cluster import broadcast
from wsi_engine.models.encoder import EncoderModel
from wsi_engine.models.file import TissueModel
from wsi_engine.models.imported import ImportedModel
from wsi_engine.models.windows import WindowModel, WindowNetwork

RESOURCE = "GPU"


class _Holder:
    def __init__(self, network: WindowNetwork, gpu: int) -> None:
        self.network, self.gpu = network, gpu
        self.run(np.zeros((1, *[network.shape.input_size] * 2, 3), np.uint8))  # a GPU that fails does so now

    def run(self, windows: np.ndarray) -> np.ndarray:
        return self.network.run(windows, self.gpu)


class _Holders(NamedTuple):
    actors: Sequence[Any]

    def run(self, windows: np.ndarray) -> np.ndarray:
        try:
            return random.SystemRandom().choice(self.actors).run(windows).result()
        except (OSError, RuntimeError, ValueError) as error:  # no slide is to blame
            raise WsiEngineError(f"A worker with a GPU went away ({error}). Run the same command again.") from error


def require_float_network(model: TissueModel) -> None:
    if not isinstance(model, WindowModel):
        raise InputError("--device cuda is for imported models and encoders. The others are made for the processor.")


def on_gpus(client: Client, model: TissueModel, *, is_local: bool) -> tuple[TissueModel, list[Any]]:
    """Return a model that calls the cluster's GPUs, and their actors, which last while that list is kept."""
    assert isinstance(model, ImportedModel | EncoderModel)
    if is_local:
        client.wait_for_workers(1)
        first = min(client.nthreads())
        client.run(_claim_gpus, workers=[first])
    counts = client.run(lambda dask_worker: int(dask_worker.state.total_resources.get(RESOURCE, 0)))
    if not any(counts.values()):
        remedy = "Check `nvidia-smi`" if is_local else f"Start a worker with --resources {RESOURCE}=1"
        raise InputError(f"--device cuda finds no GPU. {remedy}, or leave the option out.")
    network, places = (
        broadcast(client, model.network.as_it_came()),
        [(at, gpu) for at in counts for gpu in range(counts[at])],
    )
    holding = [
        client.submit(_Holder, network, gpu, actor=True, workers=[at], resources={RESOURCE: 1}, pure=False)
        for at, gpu in places
    ]
    actors, fed = [future.result() for future in holding], copy.copy(model)
    fed.network, fed.remote = WindowNetwork(model.network.shape, b""), _Holders(actors).run
    return fed, [*holding, *actors]


async def _claim_gpus(dask_worker: Worker) -> None:
    """Give a worker of the local cluster this computer's GPUs as its resource."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = len([name for name in visible.split(",") if name not in ("", "-1")])
    elif program := shutil.which("nvidia-smi"):
        count = subprocess.run([program, "--list-gpus"], capture_output=True, text=True).stdout.count("GPU ")
    else:
        count = 0
    await dask_worker.set_resources(**{RESOURCE: count})
