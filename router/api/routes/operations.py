"""Routes for whoever runs the service: its health, what is live, and what another budget would do."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, ConfigDict, Field

from triage_router.api.base.caller import Caller, Calling
from triage_router.api.base.context import Serving
from triage_router.api.base.problems import Trouble, find_problems
from triage_router.api.base.replies import Refusal, Reply, refusals
from triage_router.fitting.budgets import Outlook, grow_command
from triage_router.helpdesk.status import Writes, read_writes
from triage_router.policies.base.errors import InputError, TriageError
from triage_router.queues.stats import LATENCY_BOUNDS_MS, Queue, read_stats
from triage_router.queues.store import RedisFull, RedisUnavailable
from triage_router.service.drift import AuditReport
from triage_router.tasks.registry import task_of

routes = APIRouter(tags=["operations"])

Budget = Annotated[float | None, Query(gt=0, lt=1, description="By default the policy's.")]
_WEEK = 7 * 86_400
_OPEN: dict[str, Any] = {"security": []}


class Health(BaseModel):
    status: Literal["ok"]


class PolicyReport(BaseModel):
    """`triage policy DIR --json`, with the labels. The audits are in `GET /v1/status`."""

    model_config = ConfigDict(extra="allow")

    version: str = Field(examples=["v3f9a51c08de"])
    max_error: float | None = Field(None, description="A moderation router has none.", examples=[0.02])
    certificate: str | None = Field(examples=["77d0c4e19b2a"])
    standing: str = Field(description="What is proven, in words.")
    tiers: list[dict[str, Any]] = Field(examples=[[{"name": "small", "kind": "head", "threshold": 0.93}]])
    evidence: dict[str, Any] | None
    labels: list[str] = Field(examples=[["order_tracking", "refund"]])
    descriptions: dict[str, str] = Field(description="Of the labels that have one.")
    seal: str = Field(description="Changes whenever the version or a threshold does.")
    budgets: dict[str, float] = Field(examples=[{"error": 0.02}])
    refused: str | None = Field(description="Why policy.yaml, as it is now, is not the one in use.")


@routes.get("/v1/policy", response_model=PolicyReport, responses=refusals())
async def read_policy(service: Serving) -> Response:
    """The thresholds in use, with their evidence."""
    return Reply(service.deployment.description | {"refused": service.node.versions.refusal})


@routes.get("/v1/me", response_model=Caller, responses=refusals())
async def read_caller(caller: Calling) -> Response:
    """The name and the role of the key that you sent."""
    return Reply(asdict(caller))


@routes.get("/healthz", response_model=Health, responses={403: refusals()[403]}, openapi_extra=_OPEN)
async def liveness() -> Response:
    """The process answers."""
    return Reply({"status": "ok"})


@routes.get(
    "/readyz",
    response_model=Health,
    responses={403: refusals()[403], 503: {"model": Refusal, "description": "Not ready."}},
    openapi_extra=_OPEN,
)
def readiness(service: Serving) -> Response:
    """The router has made a real decision, and Redis takes a write. A model server that is down does not count."""
    if service.node.draining:
        raise HTTPException(503, "The service is shutting down.")
    try:
        service.store.run("probe")
    except RedisUnavailable as error:
        # This route needs no key, so it does not quote the error, which names Redis's address.
        full = isinstance(error, RedisFull)
        raise HTTPException(503, "Redis is out of memory." if full else "Redis is unavailable.") from None
    return Reply({"status": "ok"})


@routes.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}, **refusals()}
)
def metrics(service: Serving) -> Response:
    """In Prometheus's text format."""
    return Response(service.metrics.render(), media_type=CONTENT_TYPE_LATEST)


class DecisionCount(BaseModel):
    path: str = Field(examples=["queue"])
    tier: str | None = Field(examples=["small"])
    outcome: str = Field(examples=["decided"])
    reason: str = Field(examples=["confident"])
    count: int


class Latency(BaseModel):
    bounds_ms: list[int]
    route: list[int] = Field(
        description="Decisions within each bound and not the one before, then the slower."
    )
    queue: list[int]


class PostCounts(BaseModel):
    allowed: int
    reviewed: int
    blocked: int
    appealed: int
    blocks_overturned: int
    allows_overturned: int


class Status(BaseModel):
    seal: str = Field(description="Changes whenever the version or a threshold does.")
    certificate: str | None = Field(description="Null also once an alarm has withdrawn it.")
    refused: str | None
    problems: list[Trouble] = Field(description="What is wrong now, the gravest first.")
    remedies: list[tuple[str, str]] = Field(
        description="While an alarm stands: what to do, each with its command."
    )
    tiers: list[Queue]
    review: Queue
    dead: Queue
    verdicts: int
    decisions: list[DecisionCount]
    moderation: PostCounts | None = Field(description="Null for any other router.")
    latency: Latency
    audits: AuditReport
    helpdesk: Writes | None = Field(description="Its refused writes are those of the last seven days.")


@routes.get("/v1/status", response_model=Status, responses=refusals(503))
def read_status(service: Serving) -> Response:
    """The queues, the decisions so far and the audits, over all processes."""
    node, deployment = service.node, service.deployment
    node.counters.flush()
    node.failures.flush()
    stats, audits = read_stats(node.store), deployment.audits()
    latency: dict[str, Any] = {
        path: [stats.counts[f"{counter} {bound}"] for bound in (*LATENCY_BOUNDS_MS, "inf")]
        for path, counter in (("route", "route_latency"), ("queue", "latency"))
    }
    status = {
        "seal": deployment.policy_id,
        "certificate": None if audits.alarmed else deployment.folder.certificate,
        "refused": node.versions.refusal,
        "problems": list(map(asdict, find_problems(node, service.settings, stats))),
        "remedies": deployment.alarm_remedies() if audits.alarmed else [],
        "tiers": list(map(asdict, stats.tiers)),
        "review": asdict(stats.review),
        "dead": asdict(stats.dead),
        "verdicts": stats.verdicts,
        "decisions": [
            {"path": path, "tier": tier or None, "outcome": outcome, "reason": reason, "count": count}
            for (path, tier, outcome, reason), count in stats.family("decisions")
        ],
        "moderation": stats.moderation if deployment.policy.moderation else None,
        "latency": {"bounds_ms": LATENCY_BOUNDS_MS, **latency},
        "audits": asdict(audits),
        "helpdesk": (spec := deployment.policy.helpdesk) and asdict(read_writes(node.store, spec, _WEEK)),
    }
    return Reply(status)


class Growth(BaseModel):
    automated: float | None = Field(
        description="Null unless the audits are likely to prove more than is proven."
    )
    command: str


@routes.get("/v1/policy/growth", response_model=Growth, responses=refusals(503))
def read_growth(service: Serving) -> Response:
    """The share that the audits so far are likely to prove, and the command that proves and applies it."""
    deployment = service.deployment
    return Reply({"automated": deployment.growth(), "command": grow_command(deployment.folder)})


@routes.get("/v1/policy/forecast", response_model=Outlook, responses=refusals(422, 503))
def read_forecast(
    service: Serving, max_error: Budget = None, max_missed: Budget = None, max_blocked: Budget = None
) -> Response:
    """What another budget would do, read off stored scores. It changes nothing and proves nothing."""
    given = {"max_error": max_error, "max_missed": max_missed, "max_blocked": max_blocked}
    budgets = {name: value for name, value in given.items() if value is not None}
    folder = service.deployment.folder
    try:
        return Reply(asdict(task_of(folder).budgets.outlook(folder, budgets)))
    except TriageError as error:
        raise InputError(str(error)) from error
