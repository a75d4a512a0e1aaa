"""What the process does that local workers are copied from."""

import gc
import logging
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)  # at Ctrl-C, the client stops its workers
logging.getLogger("tifffile").disabled = True  # a damaged slide is reported once, by the run
gc.disable()
import_module("wsi_engine.engine.graph")
import_module("wsi_engine.imaging.runs").find_runs(import_module("numpy").ones((1, 1), bool))  # starts numba
gc.freeze()  # or each collection would copy the shared pages
gc.enable()
