"""A moderation router in plain words."""

from collections.abc import Sequence

from triage_router.policies.base.phrases import listed, paragraphs, percent, wrap
from triage_router.policies.evidence import Bound
from triage_router.policies.proof.certification import RISK
from triage_router.policies.spec.moderation import ModerationSpec
from triage_router.store.folder import RouterFolder
from triage_router.tasks.base.task import certificate_line, edited_by_hand
from triage_router.tasks.moderation.budgets import BUDGETS, Outcome, fate, subject
from triage_router.tasks.moderation.cases import describe_cases, stored_cases
from triage_router.tasks.moderation.stored import Fitted, rules_of, spec_of
from triage_router.tasks.moderation.thresholds import examples_needed, posts_needed


def standing(folder: RouterFolder) -> str:
    """Whether the bounds hold, and on what evidence."""
    evidence, spec = folder.evidence, spec_of(folder.plan.policy)
    if evidence is None:
        return edited_by_hand(BUDGETS.scores_apply(folder))
    if evidence.basis == "defaults":
        ranking = spec.safety_model or "its likeness to the categories' descriptions"
        return (
            "Not certified: there are no examples, so nothing is proven, and no post is allowed or blocked. Each "
            f"goes to review, ranked by {ranking}. The scores are not calibrated.\n"
            "To calibrate and certify it, label a few hundred posts: triage sample POSTS --router DIR --out sheet.xlsx"
        )
    promises = listed(
        [f"at most {percent(it.budget)} of {subject(it)} are {fate(it)}" for it in evidence.bounds]
    )
    seen = listed([f"{it.wrong:,} of {it.posts:,} {subject(it)} were {fate(it)}" for it in evidence.bounds])
    if evidence.basis == "failed":
        return (
            f"Not certified: every post goes to review, ranked by its scores.\n{_gaps(evidence.bounds, spec)}"
        )
    if evidence.basis != "certified":
        source = "set by hand" if evidence.basis == "by_hand" else f"estimated so that {promises}"
        return f"Not certified: the thresholds are {source}, and nothing proves them. Out of sample, {seen}."
    return (
        f"Certified: {promises} (together, with {1 - RISK:.0%} confidence).\n"
        f"Of the distinct posts that were kept apart to check this, {seen}. The bounds hold however common "
        "violations are, for posts like the examples. They do not cover new kinds of abuse, writers who try to "
        f"evade, or drift. {certificate_line(folder)}\n{_gaps(evidence.bounds, spec)}"
    ).strip()


def _gaps(bounds: Sequence[Bound], spec: ModerationSpec) -> str:
    """Why there is no threshold to allow, or none to block."""
    lines = []
    for kind, threshold in (("missed", spec.allow_below), ("blocked", spec.block_from)):
        own = [bound for bound in bounds if bound.kind == kind]
        short = [(it, least) for it in own if it.posts < (least := posts_needed(it.budget, spec))]
        reasons = [
            f"Proving {percent(it.budget)} takes at least {least:,} {subject(it)} kept apart, which means about "
            f"{examples_needed(it.budget, spec):,} examples of them, and there were {it.posts:,}."
            for it, least in short
        ] or ["The scores do not tell violations from clean posts well enough for this budget."]
        if kind == "blocked" and spec.category_block_from and not short:
            reasons.append("The thresholds in category_block_from may use up the budget by themselves.")
        if threshold is None:
            lines.append(f"No post is {fate(own[0])}. {' '.join(reasons)}")
    remedy = "You can add examples, loosen a budget, or fit with --estimate for thresholds without a proof."
    return "\n".join([*lines, remedy] if lines else [])


def shown(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def load_line(outcome: Outcome) -> str:
    return (
        f"{shown(outcome.clean_allowed)} of clean posts are allowed, and {shown(outcome.violations_blocked)} of "
        f"violations are blocked. At the mix of these {outcome.posts:,} posts, people review {shown(outcome.review)}."
    )


def summarise(folder: RouterFolder) -> str:
    _, outcome = BUDGETS.observed(folder)
    load = ""
    if outcome and outcome.review != 1:
        load = f"{load_line(outcome)} For your own mix: triage eval DIR FILE --prevalence 0.01"
    parts = [standing(folder), load, _tiers(folder), coverage(folder), _cases(folder)]
    return paragraphs(*map(wrap, parts))


def _tiers(folder: RouterFolder) -> str:
    manifest, spec = folder.manifest, spec_of(folder.plan.policy)
    lines = [f"Version {manifest.version}: {manifest.examples:,} examples."]
    for tier in folder.plan.policy.tiers:
        lines.append(
            f"  Tier {tier.name} ({tier.kind}, {tier.model_name(manifest.policy.shortlist.encoder)})"
        )
        if spec.safety_model and not tier.language_model:
            lines.append(f"    With the safety model {spec.safety_model}")
        fitted = manifest.tiers.get(tier.name)
        if fitted and (gain := fitted.gain).messages:
            lines.append(
                f"    With a weight of {max(fitted.pooling.weights.values()):.2f}, of {gain.messages:,} unsure posts "
                f"it fixed {gain.fixed:,} and broke {gain.broken:,}, at {gain.ms:,.0f} ms each."
                + " That is within chance. Consider removing it."
                * gain.bought_nothing
            )
    ordinary = Fitted.read(folder).ordinary_peak
    if spec.passage_below is not None and (ordinary or 0) > spec.passage_below:
        lines.append(
            "  Long harmless texts often hold a passage that looks risky, so many will go to review."
        )
    return "\n".join(lines)


def coverage(folder: RouterFolder) -> str:
    fitted = Fitted.read(folder)
    held = sorted(rules_of(folder).held.difference(fitted.unlearned))
    unlearned = {*fitted.unlearned, *fitted.pretrained}
    groups = {
        "Learned from examples": [name for name in fitted.categories if name not in unlearned],
        f"Too few examples, so judged by {spec_of(folder.plan.policy).safety_model} alone": [
            name if name == harm else f"{name} (as its {harm})" for name, harm in fitted.pretrained.items()
        ],
        "Too few examples, so it cannot judge these. They are ranked by description, and no post is blocked for "
        "them or cleared of them": fitted.unlearned,
        "Never decided automatically": held,
    }
    lines = [f"{title}: {', '.join(names)}." for title, names in groups.items() if names]
    return "\n".join([*lines, "The router covers no other category."])


def _cases(folder: RouterFolder) -> str:
    spec, found = spec_of(folder.plan.policy), stored_cases(folder)
    if found is None and (spec.must_allow or spec.must_hold):
        return "The policy has changed since your cases ran. To run them again: triage eval DIR FILE"
    return describe_cases(found or [])
