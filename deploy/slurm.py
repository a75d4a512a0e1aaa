"""Run a wsi-engine command on SLURM workers, over TLS. See docs/clusters.md.

python deploy/slurm.py --interface ib0 --jobs 10 -- run slides/ --out results/
"""

import argparse

from dask_jobqueue import SLURMCluster
from distributed.security import Security

from wsi_engine.cli import main

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--interface", required=True, help="the network interface that the compute nodes share")
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--cores", type=int, default=8, help="of each job, with a worker and 2 GB for each")
parser.add_argument("--queue")
parser.add_argument("--account")
parser.add_argument("--walltime", default="12:00:00")
parser.add_argument("command", nargs="+", help="the arguments of wsi-engine")
options = parser.parse_args()

security = Security()
if not (security.require_encryption and security.tls_ca_file):
    parser.error("TLS is not set up. Run deploy/make-certificates FOLDER, and export DASK_CONFIG=FOLDER/dask.yaml.")

with SLURMCluster(
    cores=options.cores,
    processes=options.cores,
    memory=f"{2 * options.cores} GiB",
    queue=options.queue,
    account=options.account,
    walltime=options.walltime,
    interface=options.interface,
    protocol="tls://",
    security=security,
    scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
) as cluster:
    cluster.scale(jobs=options.jobs)
    status = main([*options.command, "--scheduler", cluster.scheduler_address])
raise SystemExit(status)
