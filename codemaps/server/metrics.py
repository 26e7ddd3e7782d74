"""Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.images = Gauge("codemaps_images", "Images in the store.", registry=registry)
        self.commit = Gauge("codemaps_commit", "The newest commit's number.", registry=registry)
        self.admitted = Gauge("codemaps_queue_length", "Requests waiting or running.", registry=registry)
        self._count = Counter("codemaps_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._time = Histogram(
            "codemaps_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, registry=registry
        )

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._count.labels(route, status).inc()
        self._time.labels(route).observe(seconds)
