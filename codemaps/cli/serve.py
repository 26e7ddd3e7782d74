"""`codemaps serve`."""

from typing import Annotated

import typer

from codemaps.cli import options
from codemaps.cli.options import counted, given, note

app = typer.Typer()


@app.command()
def serve(
    store: options.Store,
    port: Annotated[int, typer.Option(help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Any address but a loopback one needs a token.")] = "127.0.0.1",
    token: Annotated[str | None, typer.Option(envvar="CODEMAPS_TOKEN", help="What clients must send.")] = None,
    origin: Annotated[list[str] | None, typer.Option(metavar="URL", help="Where a proxy shows the page.")] = None,
    max_upload: Annotated[int | None, typer.Option(min=1, metavar="MB", help="The largest upload.")] = None,
    max_pixels: Annotated[int | None, typer.Option(min=1, help="The most pixels of an upload.")] = None,
    queue: Annotated[int | None, typer.Option(min=1, help="Requests at once, past which the answer is 429.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Requests that run side by side.")] = None,
    device: options.Device = None,
    storage_option: options.StorageOptions = None,
    source_option: options.SourceOptions = None,
) -> None:
    """Serve a store's search page and HTTP API. The store is only read, and new commits show at once."""
    from codemaps.server.limits import Limits
    from codemaps.server.running import listen, run

    index = options.open_index(store, storage_option, source_option, **given(device=device))
    upload_bytes = max_upload and max_upload * 10**6
    limits = Limits(**given(upload_bytes=upload_bytes, upload_pixels=max_pixels, queue=queue, threads=threads))

    def ready(url: str) -> None:
        note(f"serving {counted(len(index), 'image')} at {url} (Ctrl+C stops)")

    run(index, listen(host, port, token), ready, note, token, limits, origin or ())
