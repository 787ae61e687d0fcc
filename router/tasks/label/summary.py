"""A router in plain words, for someone who leads a support team."""

from triage_router.policies.base.phrases import paragraphs, percent, wrap
from triage_router.policies.evidence import Evidence, Tally
from triage_router.policies.proof.certification import RISK, needed, p_value
from triage_router.store.folder import RouterFolder
from triage_router.store.plan import describe_held
from triage_router.tasks.base.task import certificate_line, edited_by_hand
from triage_router.tasks.label.advice import next_steps
from triage_router.tasks.label.budgets import BUDGET
from triage_router.tasks.label.cold_start import words

_LABELS_LISTED = 30


def summarise(folder: RouterFolder) -> str:
    usual = [] if folder.agreement else [next_steps(folder), _tiers(folder), words.comparison(folder)]
    parts = [
        standing(folder),
        *(usual or words.agreement_summary(folder)),
        words.cost_line(folder, BUDGET.observed(folder)[1]),
        _scope(folder),
        describe_held(folder.plan.policy, folder.manifest.labels, _LABELS_LISTED),
    ]
    return paragraphs(*map(wrap, parts))


def standing(folder: RouterFolder) -> str:
    """Whether a bound holds, and on what evidence."""
    return "\n".join(filter(None, [_own_standing(folder), words.fallback_standing(folder)]))


def _own_standing(folder: RouterFolder) -> str:
    evidence = folder.evidence
    if evidence is None:
        return edited_by_hand(BUDGET.scores_apply(folder))
    if folder.agreement:
        return words.agreement_standing(folder, evidence)
    tally, budget = evidence.tally, percent(evidence.max_error)
    seen = f"{tally.decided:,} of {tally.messages:,} were automated, and {tally.wrong:,} of those were wrong"
    if evidence.basis == "certified":
        checked, like = "messages that were kept apart to check this", "the examples"
        if evidence.from_audits:
            checked, like = "audits that prove this", "those audits"
        return (
            f"Certified: the router automates about {tally.automated:.1%} of messages, and at most {budget} of "
            f"those are wrong (with {1 - RISK:.0%} confidence).{_label_bounds(evidence)}\n"
            f"Of the distinct {checked}, {seen} ({tally.error:.1%}). The bound is an average over messages like "
            f"{like}. It does not cover each label, off-topic traffic or drift. {certificate_line(folder)}"
            + "\nThese shares leave out the messages that a rule settles."
            * bool(folder.plan.policy.rules)
        )
    if evidence.basis == "failed":
        return f"Not certified at {budget}: every message {words.unsure_fate(folder)}.\n{_why(evidence)}"
    if evidence.basis == "defaults":
        return words.guessed_standing(folder)
    source = "set by hand" if evidence.basis == "by_hand" else f"estimated for a budget of {budget}"
    observed = f" On out-of-sample scores, {seen} ({tally.automated:.1%} automated, {tally.error:.1%} wrong)."
    return f"Not certified: the thresholds are {source}, and nothing proves them.{observed * bool(tally.messages)}"


def _why(evidence: Evidence) -> str:
    tally, least = evidence.tally, needed(evidence.max_error)
    for it in evidence.bounds:
        if it.posts < needed(it.budget):
            return (
                f"There are too few examples of {it.category}. Protecting it at {percent(it.budget)} takes at "
                f"least {needed(it.budget):,} among the messages kept apart to check on, and there are {it.posts:,}."
            )
        if p_value(it.posts, it.wrong, it.budget) > max(
            RISK, p_value(tally.decided, tally.wrong, evidence.max_error)
        ):
            return (
                f"{it.category} cannot be protected at {percent(it.budget)}. At the most promising threshold, "
                f"{it.wrong:,} of its {it.posts:,} messages were automated as another label."
            )
    if tally.messages < least:
        return (
            f"There are too few examples. Proving this budget takes at least {least:,} automated messages with "
            f"no error, and only {tally.messages:,} were kept apart to check on."
        )
    tried = (
        f"At the most promising threshold, {tally.wrong:,} of {tally.decided:,} automated messages were wrong"
    )
    if tally.decided < least:
        return (
            f"Too few messages are sure enough. {tried}, and a proof takes at least {least:,} with no error. "
            "There are too few examples, or the labels are noisy or overlap."
        )
    if tally.error < evidence.max_error:
        return (
            f"There are too few examples. {tried} ({tally.error:.1%}): inside the budget, but maybe by luck."
        )
    return f"The labels look noisy, or they overlap. {tried} ({tally.error:.1%})."


def _label_bounds(evidence: Evidence) -> str:
    about = {
        "error": "of the messages routed to {} are wrong",
        "protect": "of the messages of {} are automated as another label",
    }
    lines = [
        f"\n  At most {percent(it.budget)} {about[it.kind].format(it.category)}: {it.wrong:,} of {it.posts:,} were."
        for it in evidence.bounds
    ]
    return "".join(lines) + "\nThese bounds hold together, with that same confidence." * bool(lines)


def _tiers(folder: RouterFolder) -> str:
    manifest, evidence = folder.manifest, folder.evidence
    tally = evidence.tally if evidence and evidence.basis != "failed" and evidence.tally.messages else None
    lines = [f"Version {manifest.version}: {len(manifest.labels):,} labels, {manifest.examples:,} examples."]
    verbs = {"train": "trained on", "certify": "certified on"}
    if spans := [f"{verbs[part]} {first} to {last}" for part, (first, last) in manifest.dates.items()]:
        lines.append(f"  It {' and '.join(spans)}.")
    lines += [f"  {finding}" for finding in manifest.findings]
    if manifest.shortlist_recall is not None:
        lines.append(
            f"  The shortlist keeps {manifest.shortlist_size} labels, and has the right one "
            f"{manifest.shortlist_recall:.1%} of the time."
        )
    for position, spec in enumerate(folder.plan.policy.tiers):
        named = filter(None, [spec.kind, spec.model_name(manifest.policy.shortlist.encoder)])
        lines.append(f"  Tier {spec.name} ({', '.join(named)})")
        if spec.name in manifest.tiers:
            lines += [f"    {finding}" for finding in manifest.tiers[spec.name].findings]
        if tally:
            own = tally.tiers[position]
            lines.append(
                f"    It sees {own.reached / tally.messages:.1%} of messages and decides "
                f"{(tally.fallback if spec.falls_back else own.decided) / tally.messages:.1%}."
            )
            if tally.early and not position:
                lines.append(
                    f"    It skips the encoder for {tally.early / tally.messages:.1%}, on their words alone."
                )
        gain = manifest.tiers[spec.name].gain if spec.name in manifest.tiers else None
        if gain and gain.messages:
            earlier = "the tiers before it" if position else "the shortlist alone"
            lines += [
                f"    Compared with {earlier}, it corrected {gain.fixed:,} of {gain.messages:,} "
                f"{'unsure ' * (position > 0)}messages and made {gain.broken:,} wrong, from "
                f"{gain.right_before / gain.messages:.1%} right to {gain.right_after / gain.messages:.1%}."
            ] * bool(position or gain.fixed or gain.broken)
            paying = "it sees"
            if tally and tally.early and not position:
                paying = "needs the encoder, and a small part of that for any other"
            lines += [f"    It takes {gain.ms:,.1f} ms for each message that {paying}."] * (gain.ms > 0)
            if position and gain.bought_nothing:
                lines.append("    It bought nothing that chance would not explain. Consider removing it.")
    if tally:
        lines.append(f"  People review the other {tally.reviewed:.1%}.")
    return "\n".join(lines)


def _scope(folder: RouterFolder) -> str:
    evidence = folder.evidence
    if evidence is None or evidence.basis == "failed" or not evidence.tally.messages:
        return ""
    return scope_line(evidence.tally)


def scope_line(tally: Tally) -> str:
    leak = (
        f"Of {tally.none_examples:,} out-of-scope examples, {tally.none_leaked:,} were automated all the same."
        if tally.none_examples
        else "How much off-topic traffic gets through is unknown: measure it with examples of --none-label."
    )
    return f"{tally.out_of_scope / tally.messages:.1%} of messages were held back as out of scope. {leak}"
