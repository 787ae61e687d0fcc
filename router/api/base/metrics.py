"""Prometheus metrics. No label holds a message's text or id."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from triage_router.api.base.problems import find_problems
from triage_router.queues.stats import LATENCY_BOUNDS_MS, Stats, read_stats
from triage_router.queues.store import RedisUnavailable
from triage_router.service.base.settings import ApiSettings
from triage_router.service.drift import AuditReport
from triage_router.service.node import Node

_BOUNDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics(Collector):
    """Those of HTTP are this process's own. The rest are read from Redis, and cover every process."""

    def __init__(self, node: Node, settings: ApiSettings) -> None:
        self._node, self._settings = node, settings
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("triage_http_requests", "Requests.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "triage_http_request_seconds", "Time to answer.", ["route"], buckets=_BOUNDS, registry=registry
        )
        self.in_flight = Gauge(
            "triage_http_requests_in_flight", "Requests being answered.", registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        versions = self._node.versions
        current = [versions.current.version, versions.current.folder.certificate or ""]
        yield _gauge("router_info", "The router in use.", ["version", "certificate"], [(current, 1)])
        yield _gauge("policy_refused", "1 while policy.yaml is refused.", [], [([], bool(versions.refusal))])
        try:
            self._node.counters.flush()
            stats = read_stats(self._node.store)
            read = (
                versions.current.audits(),
                {it.kind for it in find_problems(self._node, self._settings, stats)},
            )
        except RedisUnavailable:
            read = None
        yield _gauge("redis_up", "1 if Redis answered.", [], [([], read is not None)])
        if read:
            audits, problems = read
            yield _gauge("problem", "1 while it lasts.", ["kind"], [([kind], 1) for kind in sorted(problems)])
            yield from _drift(audits)
            yield from _levels(stats)
            yield from _counts(stats)


def _levels(stats: Stats) -> Iterator[Metric]:
    queues = [([f"tier:{tier.name}"], tier) for tier in stats.tiers]
    queues += [(["review"], stats.review), (["dead"], stats.dead)]
    for name, text, attribute in (
        ("queue_depth", "Messages in a queue, taken ones included.", "depth"),
        ("queue_taken", "Messages that a worker or a reviewer has now.", "taken"),
        ("queue_oldest_age_seconds", "How long the oldest has been in this queue.", "oldest_seconds"),
    ):
        yield _gauge(name, text, ["queue"], [(labels, getattr(queue, attribute)) for labels, queue in queues])
    yield _gauge("workers", "Live processes.", ["tier"], [([it.name], it.workers or 0) for it in stats.tiers])
    slots = [([replica], count) for replica, count in stats.in_flight.items()]
    yield _gauge("model_requests_in_flight", "Requests at a model server.", ["replica"], slots)
    yield _gauge("overturned", "Actions that a verdict reverses.", ["action"], stats.family("overturned"))
    unsent = [([name], count) for name, count in stats.outboxes.items()]
    yield _gauge("outbox_depth", "Results not yet delivered.", ["outbox"], unsent)


def _drift(report: AuditReport) -> Iterator[Metric]:
    yield _gauge("automation_stopped", "1 while an alarm stops it.", [], [([], report.state == "stopped")])
    for name, text, attribute in (
        ("error_budget", "The budget.", "budget"),
        ("audits", "Audits of this policy that bear on the budget.", "audits"),
        ("audits_wrong", "Those in which the router was wrong.", "wrong"),
        ("drift_evidence", "From 0 to 1, where the alarm rises.", "evidence"),
    ):
        yield _gauge(name, text, ["budget"], [([it.name], getattr(it, attribute)) for it in report.budgets])
    alarms = [([it.name], it.alarm_at is not None) for it in report.budgets]
    yield _gauge("drift_alarm", "1 once audits show more errors than the budget.", ["budget"], alarms)
    for name, text, attribute in (
        ("drift_warning", "1 while the signal is well above the fit's.", "risen"),
        ("drift_signal", "Its share of recent arrivals.", "recent"),
        ("drift_signal_expected", "Its share in the fit.", "expected"),
    ):
        yield _gauge(name, text, ["signal"], [([it.name], getattr(it, attribute)) for it in report.signals])


def _counts(stats: Stats) -> Iterator[Metric]:
    for name, counter, text, labels, scale in (
        ("decisions", "decisions", "Decisions.", ["path", "tier", "outcome", "reason"], 1),
        ("messages_accepted", "accepted", "Revisions accepted for the queues.", [], 1),
        ("messages_finished", "finished", "Queued revisions that got their decision.", [], 1),
        ("verdicts", "resolved", "Verdicts given.", [], 1),
        ("moderation_actions", "actions", "Posts allowed, reviewed and blocked.", ["action"], 1),
        ("appeals", "appeals", "Appeals made.", [], 1),
        ("deliveries", "deliveries", "Tries to deliver a result.", ["outbox", "result"], 1),
        ("tier_messages", "tier_messages", "Messages that workers ran.", ["tier"], 1),
        ("tier_seconds", "tier_microseconds", "Time that workers spent on them.", ["tier"], 1e-6),
    ):
        family = CounterMetricFamily(f"triage_{name}", text, labels=labels)
        for values, count in stats.family(counter) if labels else [([], stats.counts[counter])]:
            family.add_metric(values, count * scale)
        yield family
    counts = accumulate(stats.counts[f"latency {bound}"] for bound in (*LATENCY_BOUNDS_MS, "inf"))
    bounds = [*(str(bound / 1000) for bound in LATENCY_BOUNDS_MS), "+Inf"]
    yield HistogramMetricFamily(
        "triage_queue_latency_seconds",
        "From acceptance to the decision.",
        buckets=list(zip(bounds, counts, strict=True)),
        sum_value=stats.counts["latency_ms"] / 1000,
    )


def _gauge(
    name: str, text: str, labels: Sequence[str], rows: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    family = GaugeMetricFamily(f"triage_{name}", text, labels=labels)
    for values, value in rows:
        family.add_metric(values, float(value))
    return family
