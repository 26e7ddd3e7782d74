"""What one server will take on."""

import os
from dataclasses import dataclass, field

MAX_K = 5_000
MAX_EXAMPLES = 200
MAX_JSON_BYTES = 8_000_000
BODY_SECONDS = 120  # for a request's body to arrive


@dataclass(frozen=True)
class Limits:
    upload_bytes: int = 64_000_000
    upload_pixels: int = 120_000_000
    queue: int = 64  # requests being received, waiting or running
    threads: int = field(default_factory=lambda: min(max(os.cpu_count() or 1, 4), 16))
