"""Where a tier's model server is, and how hard to press it."""

import re
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, field_validator

from triage_router.policies.base.errors import TriageError
from triage_router.policies.spec.section import OPERATIONAL, Section, as_json

IN_FLIGHT = 32
_CHAT = "/chat/completions"
_SECRET_FIELD = re.compile(r"api.?key|secret|password|authorization|access.?token", re.IGNORECASE)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)
_OWN_FIELDS = {"model", "messages", "stream", "response_format", "structured_outputs", "grammar", "tools"}


class ServerSpec(Section):
    """Refusals that may concern a secret are not `ValueError`s, since pydantic would quote the value."""

    urls: tuple[str, ...] = Field(
        min_length=1, description="The replicas' base URLs.", json_schema_extra=OPERATIONAL
    )
    dialect: Literal["auto", "vllm", "llamacpp", "ollama", "openai"] = Field(
        "auto",
        description="vllm, llamacpp, ollama or openai. With auto, the server is asked.",
        json_schema_extra=OPERATIONAL,
    )
    adapter_name: str | None = Field(
        None,
        min_length=1,
        description="The server's name for this tier's LoRA adapter. With null, the one that fit prints.",
        json_schema_extra=OPERATIONAL,
    )
    key_variable: str = Field(
        "TRIAGE_LLM_API_KEY",
        description="The environment variable that holds the server's key, if it needs one.",
        json_schema_extra=OPERATIONAL,
    )
    headers: dict[str, str] = Field(
        {}, description="More headers for each request. None may be a secret.", json_schema_extra=OPERATIONAL
    )
    header_variables: dict[str, str] = Field(
        {},
        description="Secret headers, each with the environment variable that holds its value.",
        json_schema_extra=OPERATIONAL,
    )
    extra_body: dict[str, JsonValue] = Field(
        {}, description="More fields for each request, such as reasoning_effort. With null, one is left out."
    )
    max_in_flight: int = Field(
        IN_FLIGHT,
        ge=1,
        le=1024,
        description="Requests in flight to one replica.",
        json_schema_extra=OPERATIONAL,
    )
    timeout: float = Field(
        60, gt=0, le=3600, description="Seconds to wait for one reply.", json_schema_extra=OPERATIONAL
    )
    retries: int = Field(
        2, ge=0, le=10, description="Further tries after a request fails.", json_schema_extra=OPERATIONAL
    )
    backoff: float = Field(
        0.5,
        ge=0,
        le=60,
        description="Seconds before the first retry. It doubles each time.",
        json_schema_extra=OPERATIONAL,
    )
    pause: float = Field(
        10,
        ge=0,
        description="Seconds for which a failed replica is left alone.",
        json_schema_extra=OPERATIONAL,
    )
    max_fit_calls: int = Field(
        5000, ge=0, description="The most calls that one fit may make.", json_schema_extra=OPERATIONAL
    )

    @field_validator("urls")
    @classmethod
    def _plain_urls(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        for url in urls:
            query = url.partition("?")[2]
            if set(url) & set("@#") or not re.fullmatch(r"(api-version=[\w.-]+)?", query):
                raise TriageError(
                    "A model server's URL must not hold a user name, a password or any query but api-version, "
                    "because it is saved in policy.yaml.\n"
                    "Put the key in the environment variable TRIAGE_LLM_API_KEY."
                )
            if not _is_web_address(url):
                raise ValueError(f'"{url}" is not a base URL such as http://localhost:8000')
        return urls

    @field_validator("key_variable", "header_variables")
    @classmethod
    def _name_not_key(cls, given: str | dict[str, str]) -> str | dict[str, str]:
        for name in [given] if isinstance(given, str) else given.values():
            if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
                raise TriageError(
                    "key_variable and header_variables take the name of an environment variable, such as "
                    "TRIAGE_LLM_API_KEY, and not the key itself."
                )
        return given

    @field_validator("headers", "header_variables")
    @classmethod
    def _header_names(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"[A-Za-z0-9_-]+", name) for name in headers):
            raise TriageError("A header's name may hold only letters, digits, hyphens and underscores.")
        return headers

    @field_validator("headers")
    @classmethod
    def _no_secret_header(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if _SECRET_HEADER.search(name):
                raise TriageError(
                    f"The header {name} looks like a secret, and policy.yaml is no place for one.\n"
                    f"Name its environment variable instead: `header_variables: {{{name}: MY_VARIABLE}}`."
                )
            if not (value.isascii() and value.isprintable()):
                raise TriageError(f"The header {name} may hold only printable ASCII characters.")
        return headers

    @field_validator("extra_body", mode="before")
    @classmethod
    def _plain_fields(cls, given: Any) -> Any:
        if isinstance(given, dict) and (taken := sorted(_OWN_FIELDS & set(given))):
            raise TriageError(f"extra_body cannot set {', '.join(taken)}, which the tier needs. Remove that.")
        _refuse_secrets(given)
        return as_json(given)

    def replicas(self) -> tuple[str, ...]:
        """Each replica's API root, once, with its query if it has one."""
        return tuple(dict.fromkeys(map(_api_root, self.urls)))


def _api_root(url: str) -> str:
    """`/v1` is added unless the URL names a version, or is the whole address of the chat endpoint."""
    address, _, query = url.partition("?")
    root = address.rstrip("/")
    parts = urlsplit(root)
    if not parts.path and str(parts.hostname).endswith((".openai.azure.com", ".services.ai.azure.com")):
        root += "/openai/v1"
    elif root.endswith(_CHAT):
        root = root.removesuffix(_CHAT)
    elif not (query or re.search(r"/v\d", parts.path)):
        root += "/v1"
    return f"{root}?{query}" if query else root


def _refuse_secrets(value: Any) -> None:
    if isinstance(value, dict) and (
        secret := next((key for key in value if _SECRET_FIELD.search(str(key))), None)
    ):
        raise TriageError(
            f"{secret} in extra_body looks like a secret, and policy.yaml is no place for one.\n"
            "Send it as a header, with key_variable or header_variables."
        )
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _refuse_secrets(item)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(re.fullmatch(r"https?://\S+", url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False
