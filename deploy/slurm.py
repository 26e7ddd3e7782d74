"""Index on a Slurm cluster. Needs `pip install dask-jobqueue`, and a store and photos that every node can reach.

python deploy/slurm.py /shared/photos.zarr /shared/photos --queue cpu --interface ib0 --jobs 20
"""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

import codemaps

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("sources", nargs="+")
parser.add_argument("--queue", required=True)
parser.add_argument("--interface", required=True, help="the cluster's private network: the scheduler listens there")
parser.add_argument("--jobs", type=int, default=10)
arguments = parser.parse_args()

index = codemaps.create(arguments.store, exist_ok=True)  # fetches the weights here, for nodes that share this home
with SLURMCluster(
    queue=arguments.queue,
    interface=arguments.interface,
    cores=16,
    processes=16,
    memory="48GB",
    walltime="04:00:00",
    job_script_prologue=["export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1"],
    scheduler_options={"dashboard": False},
) as cluster:
    cluster.adapt(minimum_jobs=arguments.jobs, maximum_jobs=arguments.jobs)  # replaces jobs that run out of time
    with Client(cluster) as client:
        print(index.add(arguments.sources, client=client))
