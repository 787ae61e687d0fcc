"""Chooses the back end that a policy names. Each is imported only when used, since they are slow to import."""

import re
from pathlib import Path

from triage_router.models.base.slots import Slots
from triage_router.models.language.base.backend import Backend
from triage_router.models.language.base.precision import settle
from triage_router.policies.base.install import full_install
from triage_router.policies.spec.language import LanguageSpec

_HUB_COMMIT = re.compile(r"\b[0-9a-f]{40}\b")


@full_install()
def build_backend(
    spec: LanguageSpec, adapter: Path | None = None, identity: str | None = None, slots: Slots | None = None
) -> Backend:
    if spec.backend == "server":
        from triage_router.models.language.server.backend import ServerBackend

        return ServerBackend(spec, slots, adapter, identity)
    commit = _HUB_COMMIT.search(identity or "")
    revision = commit[0] if commit else None
    if spec.backend == "vllm":
        from triage_router.models.language.local.vllm_backend import VllmBackend

        return VllmBackend(settle(spec), adapter, revision)
    from triage_router.models.language.local.transformers_backend import TransformersBackend

    return TransformersBackend(spec, adapter, revision)
