"""What the server reports to Prometheus. No label holds anything that a client wrote."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import prometheus_client as prometheus

from tffair.deploy.server.protocol import Reason

_PROTOCOLS = ("rest", "grpc")
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)  # Prometheus's usual ones, and 30.


@dataclasses.dataclass
class Call:
    """A request for inference. Its `model` is filled in once it is known to be one of the server's."""

    model: str = "unknown"


class Metrics:
    def __init__(self, count_waiting: Callable[[], int], count_arriving: Callable[[], int]) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)

        def metric(kind: type, name: str, doc: str, labels: Iterable[str] = (), **more: object) -> Any:
            return kind(name, doc, labels, namespace="tffair_server", registry=self.registry, **more)

        by_model = ["protocol", "model"]
        self._requests = metric(prometheus.Counter, "requests", "Requests for inference.", by_model)
        self._seconds = metric(
            prometheus.Histogram, "request_seconds", "The time to an answer.", by_model, buckets=_SECONDS
        )
        self._refusals = metric(prometheus.Counter, "refusals", "Refused requests.", ["protocol", "reason"])
        self._faces = metric(prometheus.Counter, "unusable_faces", "Unusable faces.", ["reason"])
        metric(prometheus.Gauge, "waiting_requests", "Unanswered requests.").set_function(count_waiting)
        metric(prometheus.Gauge, "arriving_requests", "Unfinished uploads.").set_function(count_arriving)
        for protocol in _PROTOCOLS:  # A rate misses the first count of a series that did not begin at zero.
            for reason in Reason:
                self._refusals.labels(protocol, reason.name.lower())

    @contextlib.contextmanager
    def timed(self, protocol: str) -> Iterator[Call]:
        call = Call()
        start = time.perf_counter()
        try:
            yield call
            self._seconds.labels(protocol, call.model).observe(time.perf_counter() - start)
        finally:
            self._requests.labels(protocol, call.model).inc()

    def count_refusal(self, protocol: str, reason: Reason) -> None:
        self._refusals.labels(protocol, reason.name.lower()).inc()

    def count_unusable(self, reasons: Iterable[str]) -> None:
        for reason in filter(None, reasons):
            self._faces.labels(reason).inc()
