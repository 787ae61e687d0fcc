"""Which environment variables a policy may send to a model server. The policy may be someone else's."""

import logging
import os
import re

from triage_router.policies.base.errors import PolicyError
from triage_router.policies.spec.server import ServerSpec

ALLOWED = "TRIAGE_ALLOWED_VARIABLES"
_SERVICE_SECRETS = re.compile(r"TRIAGE_(API_KEY|REDIS_URL|CALLBACK_|HELPDESK_).*")
_log = logging.getLogger(__name__)


def check_variables(tier: str, server: ServerSpec) -> None:
    """Names each variable that was not made for a model server, or refuses it if the operator has a list."""
    allowed = os.environ.get(ALLOWED)
    for name in dict.fromkeys([server.key_variable, *server.header_variables.values()]):
        if name.startswith("TRIAGE_") and not _SERVICE_SECRETS.fullmatch(name):
            continue
        sends = f"the environment variable {name} to {', '.join(server.urls)}"
        if allowed is None:
            _log.warning(f"Tier {tier} will send {sends}. To forbid that, set {ALLOWED}=none.")
        elif name not in re.split(r"[\s,]+", allowed):
            raise PolicyError(
                f"Tier {tier} would send {sends}, and {ALLOWED} does not list it.\n"
                "If you trust that address, add the name there. Otherwise change the tier's key_variable or "
                "header_variables."
            )
