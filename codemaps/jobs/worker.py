"""The process of one local Dask worker. It reads its scheduler's address from stdin and ends when stdin closes."""

import asyncio
import logging
import os
import sys
import threading


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


async def _serve() -> None:
    from distributed import Worker

    address = sys.stdin.readline().strip()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.disable(logging.ERROR)  # a failed task's error reaches the client, which reports it once
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    async with Worker(address, nthreads=1, local_directory=sys.argv[1], **options) as worker:  # type: ignore[arg-type]
        await worker.finished()
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_serve())
