"""The policy: which tiers run, and when each may decide."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import entry_points
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator

from triage_router.policies.base.fields import field_key
from triage_router.policies.base.vocabulary import MAX_TEXT_CHARACTERS
from triage_router.policies.spec.estimator import SklearnSpec
from triage_router.policies.spec.helpdesk import HelpdeskSpec
from triage_router.policies.spec.language import GenerativeSpec, OptionsSpec
from triage_router.policies.spec.moderation import ModerationSpec, check_moderation
from triage_router.policies.spec.outputs import OutputKind, OutputSpec, check_outputs
from triage_router.policies.spec.rules import Automatic, Rule, as_list, check_field_name
from triage_router.policies.spec.section import DECIDING, OPERATIONAL, Section, digest, settings
from triage_router.policies.spec.shares import as_share
from triage_router.policies.spec.tiers import HeadSpec, TierSpec, TunedSpec

GATES = ("min_familiarity", "min_support")

_Budget = Annotated[float, BeforeValidator(as_share), Field(gt=0, lt=1)]

TIER_ENTRY_POINTS = "triage_router.tiers"
TIER_SPECS: dict[str, type[TierSpec]] = {
    "head": HeadSpec,
    "tuned": TunedSpec,
    "sklearn": SklearnSpec,
    "options": OptionsSpec,
    "generative": GenerativeSpec,
}
"""The spec of each kind of tier. `register_tier` adds to it."""


def _as_tier(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    kind = str(given.get("kind", ""))
    if kind not in TIER_SPECS:
        # Importing another package's kind registers it.
        for entry in entry_points(group=TIER_ENTRY_POINTS, name=kind):
            entry.load()
    if kind not in TIER_SPECS:
        problem = f'there is no kind of tier named "{kind}"' if kind else 'the key "kind" is missing'
        raise ValueError(
            f"{problem}. It is one of {', '.join(TIER_SPECS)}. For another, install its package or register it"
        )
    return TIER_SPECS[kind].model_validate(given)


class AuditSpec(Section):
    share: float = Field(
        0.0, ge=0, le=1, description="The random share of arrivals that also goes to a person, such as 0.05."
    )
    on_alarm: Literal["warn", "stop"] = Field(
        "warn", description="When audits show more errors than the budget: warn, or stop automating."
    )


class ShortlistSpec(Section):
    encoder: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2", min_length=1, description="A hub name or a folder."
    )
    prefix: str | None = Field(
        None, description="Put before every text that is embedded. With null, the encoder's own."
    )
    runtime: Literal["auto", "int8", "torch"] = Field(
        "auto", description="What runs the encoders. auto is torch where fit finds a CUDA GPU, else int8."
    )
    prune: bool = Field(
        False,
        description="Given thousands of short examples, fit halves the encoder's work by pruning it for them.",
    )
    size: int | None = Field(
        None, ge=2, le=200, description="Candidates for each message. With null, fit chooses from recall."
    )
    recall: float = Field(
        0.998,
        gt=0,
        le=1,
        description="The share of messages whose right label should be a candidate. Used by fit.",
        json_schema_extra=OPERATIONAL,
    )


class ScopeSpec(Section):
    label: str | None = Field(
        None, description="The label whose examples mean 'none of these'. It is never automated."
    )
    min_familiarity: float | None = Field(
        None,
        description="A message less like its nearest example than this goes to review. With null, none does.",
        json_schema_extra=DECIDING,
    )
    min_support: float | None = Field(
        None,
        description="So does one whose two best labels get less than this from the first tier, if that is a head.",
        json_schema_extra=DECIDING,
    )
    share: float = Field(
        0.02,
        ge=0,
        lt=1,
        description="The share of ordinary messages that each of the two may hold back. Used by fit.",
        json_schema_extra=OPERATIONAL,
    )


class Policy(Section):
    format: int = Field(1, ge=1, le=1, json_schema_extra=OPERATIONAL)
    version: str | None = Field(
        None,
        pattern=r"^v[0-9a-f]{11}$",
        description="The fitted version, in versions/, that these thresholds belong to.",
        json_schema_extra=DECIDING,
    )
    weights_of: str | None = Field(
        None,
        description="Set by triage labels rename: the earlier version whose weights, and so whose audits, this has.",
        json_schema_extra=DECIDING,
    )
    max_error: Annotated[float, BeforeValidator(as_share)] = Field(
        0.05,
        gt=0,
        lt=1,
        description="The error budget. To move the thresholds with it: triage policy DIR --write",
        json_schema_extra=DECIDING,
    )
    label_budgets: dict[str, _Budget] = Field(
        {},
        description="The most that may be wrong of what is routed to a label. For example, refund: 1%",
        json_schema_extra=DECIDING,
    )
    protect: dict[str, _Budget] = Field(
        {},
        description="The most of a label's own messages that may be automated as another. For example, legal: 5%",
        json_schema_extra=DECIDING,
    )
    moderation: ModerationSpec | None = Field(
        None, description="Posts are allowed, reviewed or blocked, with one score for each category."
    )
    clean_mail: bool = Field(
        False, description="Whether HTML, quoted history, greetings and signatures are removed first."
    )
    mail_version: int = Field(
        1,
        ge=1,
        le=2,
        description="Set by fit: the rules for cleaning and parking mail that the router was certified with.",
    )
    context_columns: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="Fields of a message that the models read beside its text. An edit needs a new fit."
    )
    group_column: str | None = Field(
        None,
        description="Examples that share its value, such as a thread or a customer, count as one. Used by fit.",
        json_schema_extra=OPERATIONAL,
    )
    outputs: tuple[OutputSpec, ...] = Field(
        (), description="Further fields, tags and parents. To set a threshold: triage policy DIR --write"
    )
    tags_alone: bool = Field(False, description="Set by fit where the examples have tags and no label.")
    rules: Annotated[tuple[Rule, ...], BeforeValidator(as_list)] = Field(
        (),
        description="Tried before any model, in order. For example: {name: legal, phrase: lawyer, action: hold}",
    )
    park: Annotated[tuple[Automatic, ...], BeforeValidator(as_list)] = Field(
        (), description="Mail that no model and no person gets: auto_replies, bounces and own_notes."
    )
    shortlist: ShortlistSpec = ShortlistSpec()
    tiers: tuple[Annotated[SerializeAsAny[TierSpec], BeforeValidator(_as_tier)], ...] = Field(
        min_length=1,
        description="In order. What a tier does not decide goes to the next, and after the last to a person.",
    )
    early_exit: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The first tier skips the encoder where words alone reach this confidence, and 1 - max_error.",
        json_schema_extra=DECIDING,
    )
    out_of_scope: ScopeSpec = ScopeSpec()
    hold: tuple[str, ...] = Field(
        (), description="Labels that are suggested and never automated.", json_schema_extra=DECIDING
    )
    enabled: tuple[str, ...] | None = Field(
        None,
        description="With a list, every other label is held. Set by: triage helpdesk enable",
        json_schema_extra=DECIDING,
    )
    min_examples: int = Field(
        5,
        ge=0,
        description="A label that was fitted on fewer distinct examples is held too.",
        json_schema_extra=DECIDING,
    )
    label_thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(
        {},
        description="A label's own threshold, used in place of the tier's. For example, refund: 0.99",
        json_schema_extra=DECIDING,
    )
    read_characters: int = Field(
        8000,
        ge=200,
        le=MAX_TEXT_CHARACTERS,
        description="A longer message is cut to its start and end, and the decision says how much was unread.",
    )
    audit: AuditSpec = Field(
        AuditSpec(),
        description="How triage serve checks that the budget still holds. An edit leaves the certificate standing.",
        json_schema_extra=OPERATIONAL,
    )
    helpdesk: HelpdeskSpec | None = Field(
        None,
        description="Where tickets come from and go back to. Add it with: triage helpdesk init",
        json_schema_extra=OPERATIONAL,
    )

    @field_validator("context_columns")
    @classmethod
    def _each_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        distinct: dict[str, str] = {}
        for name in names:
            distinct.setdefault(field_key(check_field_name(name)), name)
        return tuple(distinct.values())

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        names = [tier.name for tier in self.tiers]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f'two tiers are named "{name}". Give each its own name')
        if any(tier.falls_back for tier in (self.tiers[0], *self.tiers[:-1])):
            raise ValueError("only the last tier can be a fallback, and another must come before it")
        if self.falls_back and (self.label_budgets or self.protect):
            raise ValueError("a fallback's answers would break the budgets of single labels. Leave one out")
        check_outputs(self.outputs, self.context_columns)
        if self.outputs and self.moderation:
            raise ValueError("a moderation router has no outputs. Remove them")
        if self.tags_alone and (not self.output("tags") or self.label_thresholds):
            raise ValueError(
                "tags_alone needs an output of the kind tags, whose one threshold serves all tags"
            )
        if self.moderation:
            check_moderation(self, self.shortlist, self.tiers)
        return self

    @property
    def task(self) -> str:
        """The folder in router/tasks that fits, runs and describes this policy."""
        if self.outputs:
            return "tags" if self.tags_alone else "outputs"
        return "moderation" if self.moderation else "label"

    @property
    def falls_back(self) -> bool:
        return self.tiers[-1].falls_back

    @property
    def automates(self) -> bool:
        """Whether any model may decide. Without a threshold, none does."""
        if self.moderation:
            return bool(self.moderation.allow_below or self.moderation.block_from is not None)
        return self.falls_back or any(tier.threshold is not None for tier in self.tiers)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of all the metadata that the models or the rules read."""
        return (*self.context_columns, *(name for rule in self.rules for name in rule.field))

    @property
    def named_labels(self) -> dict[str, Iterable[str | None]]:
        """The labels that each key mentions."""
        return {
            "hold": self.hold,
            "label_thresholds": self.label_thresholds,
            "label_budgets": self.label_budgets,
            "protect": self.protect,
            "out_of_scope.label": [self.out_of_scope.label],
            **{f"rules[{at}].label": [rule.label] for at, rule in enumerate(self.rules)},
            "enabled": self.enabled or (),
            "helpdesk.actions": self.helpdesk.actions if self.helpdesk else (),
            **(self.moderation.named if self.moderation else {}),
        }

    def needs_fit(self, fitted: Self) -> list[str]:
        """The edits since `fitted` that cannot take effect without a new fit."""
        changed = [
            f"shortlist.{key}"
            for key in ("encoder", "prefix", "runtime", "prune")
            if getattr(self.shortlist, key) != getattr(fitted.shortlist, key)
        ]
        changed += [f'the tier "{it.name}"' for it in self.tiers if it.needs_fit(fitted.tier(it.name))]
        changed += ["context_columns"] * (self.context_columns != fitted.context_columns)
        learned = [([(it.name, it.kind) for it in each.outputs], each.tags_alone) for each in (self, fitted)]
        changed += ["outputs"] * (learned[0] != learned[1])
        return changed + [
            f"moderation.{key}"
            for key in ("clean_label", "safety_model")
            if getattr(self.moderation, key, None) != getattr(fitted.moderation, key, None)
        ]

    @property
    def weights(self) -> str | None:
        """The version that the models were fitted for."""
        return self.weights_of or self.version

    def as_version(self, version: str, weights_of: str | None = None) -> Self:
        return self.model_copy(update={"version": version, "weights_of": weights_of})

    def tier(self, name: str) -> TierSpec | None:
        return next((tier for tier in self.tiers if tier.name == name), None)

    def output(self, kind: OutputKind) -> OutputSpec | None:
        return next((output for output in self.outputs if output.kind == kind), None)

    def budget_of(self, output: OutputSpec) -> float:
        return output.max_error or self.max_error

    def with_outputs(self, outputs: Iterable[OutputSpec]) -> Self:
        return self.model_copy(update={"outputs": tuple(outputs)})

    def is_on(self, label: str) -> bool:
        """Whether tickets with this label are routed in the helpdesk."""
        live = self.helpdesk is not None and self.helpdesk.mode == "live"
        return live and (self.enabled is None or label in self.enabled)

    def with_tiers(self, tiers: Sequence[TierSpec]) -> Self:
        return self.model_copy(update={"tiers": tuple(tiers)})

    def with_label_thresholds(self, proven: Mapping[str, float]) -> Self:
        """A label with a budget is automated at a threshold of its own, and is held while it has none."""
        others = {label: it for label, it in self.label_thresholds.items() if label not in self.label_budgets}
        return self.model_copy(update={"label_thresholds": others | dict(proven)})

    def unfitted(self) -> Self:
        """Without the values that a fit chose, so that the next one chooses them again."""
        tiers = [tier.model_copy(update={"threshold": None, "escalate_below": None}) for tier in self.tiers]
        scope = self.out_of_scope.model_copy(update=dict.fromkeys(GATES))
        moderation = self.moderation and self.moderation.unfitted()
        outputs = [output.model_copy(update={"threshold": None, "max_tags": None}) for output in self.outputs]
        bare = self.with_tiers(tiers).with_outputs(outputs).with_label_thresholds({})
        return bare.model_copy(update={"out_of_scope": scope, "moderation": moderation})

    @property
    def fingerprint(self) -> str:
        """Covers every setting that moves a score."""
        return digest(settings(self, deciding=False))

    @property
    def id(self) -> str:
        """Covers every setting that moves a score or a decision. A certificate is for one id."""
        return digest(settings(self, deciding=True))
