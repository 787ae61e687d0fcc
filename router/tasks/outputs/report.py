"""What the commands print about a router with further outputs: the label's part, and then theirs."""

from triage_router.fitting.budgets import Given
from triage_router.policies.base.phrases import paragraphs, wrap
from triage_router.policies.base.progress import Progress
from triage_router.reading.files.examples import ExampleSet
from triage_router.routing.cascade import Cascade
from triage_router.routing.columns import Column
from triage_router.store.folder import RouterFolder
from triage_router.tasks.base.task import Answer, Measuring
from triage_router.tasks.label.budgets import BUDGET
from triage_router.tasks.label.evaluation import measure
from triage_router.tasks.label.proof import grid_of, held_out
from triage_router.tasks.label.report import LabelReport
from triage_router.tasks.outputs import evaluation, summary
from triage_router.tasks.outputs.budgets import budgeted


class OutputReport(LabelReport):
    table_columns = staticmethod(summary.table_columns)

    def standing(self, folder: RouterFolder) -> str:
        return "\n".join([super().standing(folder), *summary.standings(folder)])

    def summary(self, folder: RouterFolder) -> str:
        own, _, rest = super().summary(folder).partition("\n\n")
        return paragraphs(own, *map(wrap, summary.standings(folder, advice=True)), rest)

    def thresholds(self, folder: RouterFolder) -> Answer:
        label, outputs = super().thresholds(folder), summary.thresholds(folder)
        text = paragraphs(label.text, *map(wrap, summary.standings(folder)), outputs.text)
        return Answer(label.data | outputs.data, text)

    def what_if(self, folder: RouterFolder, given: Given) -> Answer:
        label, tried = super().what_if(folder, given), budgeted(folder, given)
        if given:
            grid = grid_of(tried, tried.plan.policy, held_out(folder, "tune"))
            tried = tried.under(grid.policy(BUDGET.what_if(folder, given).threshold))
        outputs = summary.what_if(tried)
        return Answer(label.data | outputs.data, paragraphs(outputs.text, label.text))

    @staticmethod
    def evaluate(
        folder: RouterFolder,
        cascade: Cascade,
        found: ExampleSet,
        trained_on: int,
        asked: Measuring,
        progress: Progress,
    ) -> Answer:
        states, figures = evaluation.route(folder, cascade, found, progress)
        sections, outputs = list(map(evaluation.worded, figures)), evaluation.describe(figures)
        label = measure(folder, cascade, found, trained_on, asked, progress, states=states, outputs=sections)
        verdict, _, rest = label.text.partition("\n\nTiers\n")
        return Answer(label.data | outputs.data, paragraphs(verdict, outputs.text, rest and f"Tiers\n{rest}"))

    def csv_columns(self, folder: RouterFolder) -> list[Column]:
        return super().csv_columns(folder) + summary.csv_columns(folder)
