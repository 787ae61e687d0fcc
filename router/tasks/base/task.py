"""The seam between what all routers share and what one sort of router does in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triage_router.fitting.budgets import Budgets, Given
from triage_router.fitting.label_map import LabelMap, LabelMapSource
from triage_router.fitting.material import Material
from triage_router.fitting.run import Earlier, Fit
from triage_router.fitting.spellings import match_spellings
from triage_router.fitting.targets import Layout, Targets
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.progress import Progress
from triage_router.policies.proof.certification import RISK
from triage_router.reading.files.examples import ExampleSet
from triage_router.routing.cascade import Cascade
from triage_router.routing.columns import Column
from triage_router.routing.decision import Decision
from triage_router.store.dataset import Dataset
from triage_router.store.folder import RouterFolder
from triage_router.store.plan import describe_held


@dataclass(frozen=True, slots=True)
class Answer:
    """One result, for programs and for people."""

    data: dict[str, Any]
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Measuring:
    """The options of `triage eval`."""

    source: str
    layout: Layout
    label_map: LabelMapSource | None = None
    robustness: bool = False
    prevalence: float | None = None
    html: Path | None = None


class Report(ABC):
    """How a task words its routers. Only `evaluate` runs a model."""

    @abstractmethod
    def standing(self, folder: RouterFolder) -> str:
        """Whether the bounds hold, and on what evidence. The first line stands by itself."""

    @abstractmethod
    def summary(self, folder: RouterFolder) -> str:
        """What `triage fit` prints at its end."""

    @abstractmethod
    def thresholds(self, folder: RouterFolder) -> Answer:
        """Every threshold with its evidence."""

    @abstractmethod
    def what_if(self, folder: RouterFolder, given: Given) -> Answer: ...

    @abstractmethod
    def evaluate(
        self,
        folder: RouterFolder,
        cascade: Any,
        found: ExampleSet,
        trained_on: int,
        asked: Measuring,
        progress: Progress,
    ) -> Answer:
        """`cascade` is the task's own, and `trained_on` counts the examples that the router has seen."""

    @abstractmethod
    def csv_columns(self, folder: RouterFolder) -> list[Column]:
        """The columns that are added to a table of messages."""

    def table_columns(self, folder: RouterFolder) -> list[tuple[str, int, Callable[[Decision], str]]]:
        """The columns that the table of `route` has beyond the usual ones, each with its width."""
        return []

    def coverage(self, folder: RouterFolder) -> str:
        """The labels that are never automated, and why."""
        return describe_held(folder.plan.policy, folder.manifest.labels, 30)

    def checks_pass(self, folder: RouterFolder) -> bool:
        """Whether the user's own checks passed in the fit."""
        return True


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    targets: Targets
    cascade: type[Cascade]
    fit: type[Fit[Any]]
    budgets: Budgets
    report: Report
    refusals: Mapping[str, str]
    """The commands and options that do not apply, each with the error that says so."""

    def allow(self, given: Mapping[str, object], folder: Path | str = "DIR") -> None:
        """Refuses the first of these commands or options that is used and does not apply."""
        for name, value in given.items():
            if name in self.refusals and value is not None and value is not False:
                raise InputError(f"{name} {self.refusals[name].format(folder=folder)}")

    def train(
        self, material: Material, path: Path, progress: Progress, earlier: Earlier | None = None
    ) -> RouterFolder:
        return self.fit(material, path, progress, earlier).run(self.budgets)

    def evaluate(self, folder: RouterFolder, asked: Measuring, progress: Progress) -> Answer:
        options = {"--robustness": asked.robustness, "--prevalence": asked.prevalence, "--html": asked.html}
        self.allow(options | {"--label-map": asked.label_map})
        cascade, manifest = self.cascade.load(folder), folder.manifest
        layout = replace(asked.layout, labels=manifest.names, fitted=manifest.columns)
        found = self.targets.examples(asked.source, layout, folder.plan.policy, progress)
        found = match_spellings(
            LabelMap.read(asked.label_map), found.examples, manifest.names, progress
        ).file(found)
        trained = {sample.text for sample in Dataset.read(folder).train}
        if seen := sum(cascade.admit(example.original).text in trained for example in found.examples):
            progress.note(
                f"{seen:,} of these {len(found.examples):,} messages trained the router, which flatters it."
            )
        answer = self.report.evaluate(folder, cascade, found, seen, asked, progress)
        return replace(
            answer, data={"version": manifest.version, "certificate": folder.certificate} | answer.data
        )


def policy_facts(folder: RouterFolder, standing: str) -> dict[str, Any]:
    """What `Report.thresholds` gives for any task."""
    return {
        "version": folder.manifest.version,
        "fingerprint": folder.plan.policy.fingerprint,
        "certificate": folder.certificate,
        "basis": folder.evidence.basis if folder.evidence else "edited",
        "standing": standing,
    }


def edited_by_hand(scores_apply: bool) -> str:
    remedy = (
        "To set the thresholds again: triage policy DIR --write"
        if scores_apply
        else "The edit moves the models' scores, so only a new fit can check the thresholds."
    )
    return f"Not certified: policy.yaml was edited by hand, which voids any certificate. {remedy}"


def certificate_line(folder: RouterFolder) -> str:
    # A proof from audits is one more test, however often it is read.
    uses = folder.certify_uses + bool(folder.evidence and folder.evidence.from_audits)
    again = (
        f" This version has been in {uses} tests, and each adds its risk. So if you kept the best result, the "
        f"confidence left is {max(1 - uses * RISK, 0):.0%}. New messages restore it: triage refit DIR --certify FILE"
    )
    return f"Certificate {folder.certificate}.{again * (uses > 1)}"


def how_to_apply(folder: RouterFolder) -> str:
    return f"Nothing was changed. To apply{' and certify' * bool(folder.manifest.certify_split)} it, add --write."
