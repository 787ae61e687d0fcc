"""The parts of the service that routes reach."""

from typing import Annotated, Literal

from fastapi import Depends, Request

from triage_router.api.base.inbox import Inbox
from triage_router.api.base.metrics import Metrics
from triage_router.api.base.problems import ProblemLog
from triage_router.queues.kept.purge import purge
from triage_router.queues.messages import trim_results
from triage_router.service.base.settings import ApiSettings
from triage_router.service.callbacks import OUTBOX, Callbacks
from triage_router.service.deployment import Deployment
from triage_router.service.intake import Intake
from triage_router.service.live import LiveRouter
from triage_router.service.node import Node
from triage_router.service.questions import Questions


class Service:
    def __init__(self, node: Node, settings: ApiSettings) -> None:
        """Also starts the background tasks that only an API process has."""

        def trim_feed() -> None:
            trim_results(node.store, settings.keep)

        node.every(min(settings.keep, 5), trim_feed)
        node.every(5, ProblemLog(node, settings).log_problems)
        _purge_after(node, "review", settings.keep_review)
        _purge_after(node, "verdicts", settings.keep_verdicts)
        if settings.callback_url:
            node.every(0.25, Callbacks(node.store, settings.callback_url, settings.callback_secret).send_due)
        outboxes = (OUTBOX,) if settings.callback_url else ()
        self.node = node
        self.store = node.store
        self.settings = settings
        self.intake = Intake(node, settings, outboxes)
        self.live = LiveRouter(node, self.intake, settings.max_requests, settings.route_deadline)
        self.questions = Questions(node, settings.ask_model)
        self.metrics = Metrics(node, settings)
        self.helpdesk = Inbox(node, settings, outboxes)

    @property
    def deployment(self) -> Deployment:
        return self.node.versions.current


def _purge_after(node: Node, what: Literal["review", "verdicts"], lifetime: float | None) -> None:
    def purge_old() -> None:
        purge(node.store, what, lifetime or 0, "(the service)")

    # Each purge makes the private Redis rewrite its files, so it does not run all the time.
    if lifetime is not None:
        node.every(min(lifetime / 10, 3600), purge_old)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Serving = Annotated[Service, Depends(_service)]
