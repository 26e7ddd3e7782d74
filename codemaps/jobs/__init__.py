"""The one way that work runs on Dask: a cluster, a bounded window of tasks, retries and progress."""

from codemaps.jobs.clusters import cluster
from codemaps.jobs.reporting import progress
from codemaps.jobs.tasks import DIED, run_task_groups, run_tasks

__all__ = ["DIED", "cluster", "progress", "run_task_groups", "run_tasks"]
