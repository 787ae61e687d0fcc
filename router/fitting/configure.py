"""From a preset or a policy file, and the options of a fit, to the policy that is fitted."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from triage_router.fitting.conflicts import own_rules
from triage_router.fitting.targets import Options, Targets
from triage_router.models.kinds import kind_of
from triage_router.policies.base.errors import InputError, PolicyError
from triage_router.policies.spec.estimator import describe
from triage_router.policies.spec.language import MOST_CANDIDATES, MOST_OPTIONS, LanguageSpec
from triage_router.policies.spec.policy import TIER_SPECS, Policy, ScopeSpec
from triage_router.policies.spec.policy_file import parse_policy, read_policy, read_preset
from triage_router.reading.mail.cleaning import MAIL_VERSION
from triage_router.store.folder import POLICY

_HELD_FROM_FALLBACK = 0.005
"""A large model does best on just the messages that are unlike the examples, so only the oddest are held back."""


def choose_policy(preset: str | None, file: str | os.PathLike[str] | Mapping[str, Any] | None) -> Policy:
    if preset is not None and file is not None:
        raise InputError("Give a preset or a policy file, not both.")
    if isinstance(file, Mapping):
        policy = parse_policy(json.dumps(dict(file), default=describe, ensure_ascii=False), "The policy")
    else:
        policy = read_preset(preset or "default") if file is None else read_policy(Path(file))
    # A policy with a version is a router's own, and its thresholds are not the user's.
    return policy.unfitted() if policy.version else policy


def configure(policy: Policy, options: Options, targets: Targets) -> Policy:
    plain = policy.model_dump()
    plain["mail_version"] = MAIL_VERSION
    targets.configure(plain, options)
    if options.context_columns:
        plain["context_columns"] = options.context_columns
    plain["group_column"] = options.group_column or policy.group_column
    if options.encoder is not None:
        plain["shortlist"]["encoder"] = str(options.encoder)
    if options.llm_model is not None or options.llm_url is not None:
        _point_at(plain["tiers"], options.llm_model, options.llm_url)
    _set_last_model(plain, options)
    try:
        policy = Policy.model_validate(plain)
    except ValidationError as error:
        problem = error.errors()[0]
        place = f"{problem['loc'][-1]}: " if problem["loc"] else "The policy: "
        raise InputError(f"{place}{problem['msg'].removeprefix('Value error, ')}.") from error
    return policy.with_tiers([kind_of(tier).settle(tier) for tier in policy.tiers])


def _point_at(tiers: Sequence[dict[str, Any]], model: str | None, url: str | None) -> None:
    last = next((tier for tier in reversed(tiers) if TIER_SPECS[tier["kind"]].language_model), None)
    if last is None:
        raise InputError(
            "--llm-model and --llm-url set a language-model tier, and this policy has none. "
            "Leave them out, or use --preset default."
        )
    if url is not None:
        if model is None and last["server"] is None:
            raise InputError("--llm-url needs --llm-model too: the name that the server has for its model.")
        last.update(backend="server", server={**(last["server"] or {}), "urls": [url]})
    if model is not None:
        last["model"] = str(model)


def _set_last_model(plain: dict[str, Any], options: Options) -> None:
    last = plain["tiers"][-1]
    if not TIER_SPECS[last["kind"]].language_model:
        if options.fallback or options.llm_price is not None:
            raise InputError(
                "A fallback or a price needs a language model as the last tier. Name one with --llm-url URL and "
                "--llm-model NAME."
            )
        return
    given = {"fallback": options.fallback, "price": options.llm_price}
    last |= {key: value for key, value in given.items() if value is not None}
    if options.has_examples or plain["moderation"] or not (last.get("fallback") or options.llm_url):
        return
    # The labels' names alone often leave the right one out of the first few.
    if last.get("candidates") in (None, LanguageSpec.model_fields["candidates"].default):
        last["candidates"] = MOST_CANDIDATES if last["kind"] == "generative" else MOST_OPTIONS
    if last.get("fallback"):
        # Any later examples are the model's own answers, and it can name a label that they lack.
        last["examples"] = plain["min_examples"] = 0
        if plain["out_of_scope"]["share"] == ScopeSpec().share:
            plain["out_of_scope"]["share"] = _HELD_FROM_FALLBACK


def policy_in(folder: Path) -> Policy | None:
    """The policy of the router that a fit is about to replace, if there is one."""
    try:
        return read_policy(folder.expanduser() / POLICY)
    except PolicyError:
        return None


def unfitted_policy_in(folder: Path) -> Path | None:
    """The policy that `triage helpdesk init` wrote before there was a router. A mistake in it is an error."""
    file = folder.expanduser() / POLICY
    waits = file.is_file() and not file.with_name("versions").exists()
    return file if waits and read_policy(file).helpdesk else None


def own_settings(policy: Policy) -> list[str]:
    """The keys that the user has added to a fitted policy."""
    keys = ("hold", "label_thresholds", "label_budgets", "protect", "enabled", "audit")
    own = [key for key in keys if getattr(policy.unfitted(), key) != Policy.model_fields[key].default]
    return ["rules"] * bool(own_rules(policy)) + own
