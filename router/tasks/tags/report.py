"""What the commands print about a router for tags alone."""

from triage_router.fitting.budgets import Given
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import paragraphs, wrap
from triage_router.policies.base.progress import Progress
from triage_router.reading.files.examples import ExampleSet
from triage_router.routing.cascade import Cascade
from triage_router.routing.columns import Column, decision_columns
from triage_router.store.folder import RouterFolder
from triage_router.store.plan import describe_held
from triage_router.tasks.base.task import (
    Answer,
    Measuring,
    Report,
    edited_by_hand,
    how_to_apply,
    policy_facts,
)
from triage_router.tasks.outputs import evaluation, summary
from triage_router.tasks.outputs.budgets import budgeted
from triage_router.tasks.tags.budgets import TagBudgets
from triage_router.tasks.tags.cascade import tags_of

BUDGETS = TagBudgets()


class TagReport(Report):
    table_columns = staticmethod(summary.table_columns)

    def standing(self, folder: RouterFolder) -> str:
        return "\n".join(summary.standings(folder)) or edited_by_hand(BUDGETS.scores_apply(folder))

    def summary(self, folder: RouterFolder) -> str:
        manifest = folder.manifest
        lines = [
            f"Version {manifest.version}: {len(manifest.labels):,} tags, {manifest.examples:,} examples."
        ]
        if (tally := folder.evidence and folder.evidence.tally) and tally.decided:
            lines.append(f"  {tally.automated:.1%} of messages get a tag, and people review the others.")
        standings = summary.standings(folder, advice=True) or [self.standing(folder)]
        held = describe_held(folder.plan.policy, manifest.labels, 30)
        return paragraphs(*map(wrap, [*standings, "\n".join(lines), held]))

    def thresholds(self, folder: RouterFolder) -> Answer:
        policy, own = folder.plan.policy, summary.thresholds(folder)
        tier = policy.tiers[0].model_dump(include={"name", "kind", "escalate_below"})
        data = policy_facts(folder, self.standing(folder)) | {
            "max_error": policy.max_error,
            "tiers": [tier | {"threshold": tags_of(policy).threshold}],
            "out_of_scope": policy.out_of_scope.model_dump(),
            "held": sorted(folder.plan.held),
            "label_thresholds": {},
            "evidence": None,
            "tags_alone": True,
        }
        return Answer(data | own.data, paragraphs(wrap(self.standing(folder)), own.text))

    def what_if(self, folder: RouterFolder, given: Given) -> Answer:
        likely = summary.what_if(budgeted(folder, BUDGETS.checked(folder, given)))
        return Answer(likely.data, f"{likely.text}\n{how_to_apply(folder)}")

    def evaluate(
        self,
        folder: RouterFolder,
        cascade: Cascade,
        found: ExampleSet,
        trained_on: int,
        asked: Measuring,
        progress: Progress,
    ) -> Answer:
        if asked.layout.by:
            raise InputError("--by does not apply to a router with tags alone. Leave it out.")
        figures = evaluation.route(folder, cascade, found, progress)[1]
        if not found.examples:
            raise InputError(
                f"{asked.source} has no tags to compare with. Give a file with the columns of the fit."
            )
        if asked.html:
            from triage_router.evaluation.report.page import render, write_report

            facts = {"outputs": list(map(evaluation.worded, figures)), "trained_on": trained_on}
            write_report(
                asked.html, render("tags.html", folder, self.standing(folder), asked.source, **facts)
            )
        described = evaluation.describe(figures)
        return Answer({"messages": len(found.examples)} | described.data, described.text)

    def csv_columns(self, folder: RouterFolder) -> list[Column]:
        own = summary.csv_columns(folder)
        return [*decision_columns("outcome"), *own, *decision_columns("reason", "unread", "detail", "rule")]
