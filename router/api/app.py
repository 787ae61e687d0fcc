"""Puts the routes together, behind the gate."""

from importlib.metadata import version

from fastapi import FastAPI

from triage_router.api.access import Access
from triage_router.api.base.body import MAX_NESTING
from triage_router.api.base.context import Service
from triage_router.api.base.replies import handle_errors
from triage_router.api.gate import HEALTH, Gate
from triage_router.api.routes import (
    appeals,
    console,
    helpdesk,
    kept,
    messages,
    moderations,
    operations,
    review,
    routing,
    systemone,
    topics,
)


def create_app(service: Service) -> FastAPI:
    settings = service.settings
    app = FastAPI(
        title="triage-router",
        version=version("triage-router"),
        description=(
            f"A body may have {settings.max_body_bytes:,} bytes, also once gzip or zstd is undone, and "
            f"{MAX_NESTING} levels of nesting. Replies may gain fields, and `reason` may gain values."
        ),
        # FastAPI's documentation pages would run another site's scripts with this site's access.
        docs_url=None,
        redoc_url=None,
        # FastAPI's own log records quote invalid input and exceptions, which can hold customers' text.
        telemetry={"logs": False},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    people = review, appeals, kept, topics
    for module in (routing, messages, *people, systemone, moderations, helpdesk, operations, console):
        app.include_router(module.routes)
    handle_errors(app)
    access = Access(service.node.path, settings.key)
    # These paths need no key, because they reveal nothing or check a signature of their own.
    keyless = {*HEALTH, *console.PATHS, helpdesk.WEBHOOK}
    app.add_middleware(Gate, access=access, keyless=keyless, settings=settings, metrics=service.metrics)
    app.add_middleware(moderations.with_client_errors)
    document = app.openapi()
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}] if access.locked else []
    return app
