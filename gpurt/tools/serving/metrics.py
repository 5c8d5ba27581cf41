"""Prometheus metrics. Every request passes through one gateway, so its counts cover all replicas."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, model: str) -> None:
        self.registry = CollectorRegistry()

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(name, meaning, ["model"], registry=self.registry, buckets=buckets).labels(model)

        self.requests = Counter("gpurt_requests", "Inference requests.", ["model", "code"], registry=self.registry)
        self.pending = Gauge(
            "gpurt_pending_requests", "Requests being read, waiting or running.", ["model"], registry=self.registry
        ).labels(model)
        self.request_seconds = histogram("gpurt_request_seconds", "Time to a successful reply.", _SECONDS)
        self.batch_seconds = histogram("gpurt_batch_seconds", "A batch's trip to a replica and back.", _SECONDS)
        self.batch_requests = histogram("gpurt_batch_requests", "Requests in a batch.", tuple(2**n for n in range(9)))
