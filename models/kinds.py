"""The kinds of tier, by the name that a policy gives as `kind`."""

from typing import TypeVar

from triage_router.models.base.tier import Tier
from triage_router.models.estimator import SklearnTier
from triage_router.models.generative import GenerativeTier
from triage_router.models.head import Head
from triage_router.models.options import OptionsTier
from triage_router.models.tuned.tier import TunedTier
from triage_router.policies.base.errors import PolicyError
from triage_router.policies.spec.policy import TIER_SPECS
from triage_router.policies.spec.tiers import TierSpec

Kind = TypeVar("Kind", bound=type[Tier])

_KINDS: dict[str, type[Tier]] = {}


def register_tier(tier: Kind) -> Kind:
    """A class decorator, after which a policy may name the default `kind` of the class's `Spec`."""
    kind = tier.Spec.model_fields["kind"].default if hasattr(tier, "Spec") else None
    if not (isinstance(kind, str) and kind.islower()):
        raise PolicyError(
            f"{tier.__name__} names no kind of tier. Give it a Spec, a subclass of TierSpec, whose kind has a "
            'default in lower case, such as: kind: str = "bayes"'
        )
    # A class of the same name may replace its earlier self, as when a notebook's cell is run again.
    if _KINDS.get(kind, tier).__qualname__ != tier.__qualname__:
        raise PolicyError(
            f'The kind of tier "{kind}" belongs to {_KINDS[kind].__name__}. Choose another name.'
        )
    _KINDS[kind], TIER_SPECS[kind] = tier, tier.Spec
    return tier


def kind_of(spec: TierSpec) -> type[Tier]:
    return _KINDS[spec.kind]


register_tier(Head)
register_tier(TunedTier)
register_tier(SklearnTier)
register_tier(OptionsTier)
register_tier(GenerativeTier)
