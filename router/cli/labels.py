"""`triage labels`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from triage_router.cli.common.arguments import Folder, LabelColumn, TextColumns
from triage_router.cli.common.terminal import TerminalProgress, say
from triage_router.fitting.targets import Layout
from triage_router.learning.relabel import add_labels, change_value, rename_label, retire_label
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import counted, paragraphs, table, wrap
from triage_router.policies.base.vocabulary import Example, Label
from triage_router.reading.files import read_labels
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import standing, task_of

app = typer.Typer(no_args_is_help=True)

Field = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Change a value of this further field, or of tags or parent."),
]


@app.command("list")
def list_labels(folder: Folder) -> None:
    """Each label, with its count of distinct examples."""
    opened = RouterFolder.open(folder)
    never = task_of(opened).budgets.held(opened) | {opened.plan.policy.out_of_scope.label}
    policy, manifest = opened.plan.policy, opened.manifest
    header = ("label", "examples", "may be automated", "parent")[: 4 if policy.output("parent") else 3]
    may = policy.automates or (policy.tags_alone and opened.certificate)
    rows = [
        (it.name, it.examples, "yes" if may and it.name not in never else "no", it.parent)
        for it in manifest.labels
    ]
    tables = [table(header, [row[: len(header)] for row in rows])]
    for output in policy.outputs:
        if output.kind == "field" or (output.kind == "tags" and not policy.tags_alone):
            tables.append(table((output.name, "examples"), manifest.outputs[output.name].items()))
    say(
        paragraphs(
            *tables, "" if may else f"Nothing is automated now. To see why: {opened.command('policy')}"
        )
    )


@app.command()
def add(
    folder: Folder,
    name: Annotated[str | None, typer.Argument(help="The new label.")] = None,
    description: Annotated[str, typer.Option(help="What it means, in a sentence.")] = "",
    parent: Annotated[str, typer.Option(metavar="NAME", help="Its parent, if the router has them.")] = "",
    labels: Annotated[Path | None, typer.Option(metavar="FILE", help="Several new labels.")] = None,
    examples: Annotated[Path | None, typer.Option(metavar="FILE", help="Labelled messages to add.")] = None,
    text_columns: TextColumns = None,
    label_column: LabelColumn = None,
) -> None:
    """Add a label, with examples if you have some. With --examples alone, add to the labels that exist."""
    if name is not None and labels is not None:
        raise InputError("Name the new label, or give several with --labels FILE, but not both.")
    if name is None and labels is None and examples is None:
        raise InputError("There is nothing to add. Name a label, or give --labels FILE or --examples FILE.")
    before = RouterFolder.open(folder)
    new = (
        read_labels(labels)
        if labels
        else []
        if name is None
        else [Label(name.strip(), description, parent.strip())]
    )
    with TerminalProgress() as progress:
        rows = []
        if examples:
            names = [*before.manifest.names, *(label.name for label in new)]
            layout = Layout(text_columns or (), label_column, labels=names, fitted=before.manifest.columns)
            rows = task_of(before).targets.examples(examples, layout, before.plan.policy, progress).examples
    add_and_report(before, new, rows)


def add_and_report(before: RouterFolder, new: Sequence[Label], rows: Sequence[Example]) -> None:
    with TerminalProgress() as progress:
        after = add_labels(before, new, rows, progress)
    remarks = [
        f"Tier {tier.name} was tuned before this label existed and will seldom choose it. Fit again to teach it."
        for tier in after.plan.policy.tiers
        if new and tier.learns_label_names
    ]
    if after.plan.policy.output("parent") and not all(label.parent for label in new):
        remarks.append(
            "A label that is added without --parent has none, and a parent for it counts as wrong."
        )
    if new and after.certificate:
        remarks.append(
            "The bound was checked on the earlier certify messages, so it does not cover a new label's own. To "
            "cover them, refit with audits or with --certify FILE."
        )
    added = (
        f'"{new[0].name}"'
        if len(new) == 1
        else f"{len(new):,} labels"
        if new
        else counted(len(rows), "example")
    )
    _report(f"Added {added}", before, after, remarks)


@app.command()
def rename(folder: Folder, old: str, new: str, field: Field = None) -> None:
    """Give a label another name."""
    before = RouterFolder.open(folder)
    with TerminalProgress() as progress:
        if field:
            after = change_value(before, field, old, new.strip(), progress, merges=False)
        else:
            after = rename_label(before, old, new.strip(), progress)
    _report(f'Renamed "{old}" to "{new}"', before, after, [])


@app.command()
def retire(
    folder: Folder,
    name: str,
    into: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Give its examples to this label.")
    ] = None,
    field: Field = None,
) -> None:
    """Remove a label, or merge it into another."""
    before = RouterFolder.open(folder)
    with TerminalProgress() as progress:
        if field:
            after = change_value(before, field, name, into, progress)
        else:
            after = retire_label(before, name, into, progress)
    uncovered = (
        "If its messages keep arriving, the bound does not cover them. Merge it with --into if they do."
    )
    _report(f'Retired "{name}"', before, after, [uncovered] * bool(after.certificate and not into))


def _report(change: str, before: RouterFolder, after: RouterFolder, remarks: list[str]) -> None:
    if not before.certificate:
        fate = "There was no certificate before."
    elif not after.certificate:
        fate = f"Certificate {before.certificate} is void, and the new version did not pass."
    elif before.manifest.tiers == after.manifest.tiers:
        fate = f"No score moved, so certificate {before.certificate} carries over, as {after.certificate}."
    else:
        fate = f"Scores moved, so certificate {before.certificate} is void. The new version was certified afresh."
    opening = f"{change}. Version {after.manifest.version} replaces {before.manifest.version}. {fate}"
    held = task_of(after).report.coverage(after)
    say(paragraphs(*map(wrap, [opening, standing(after), held, *remarks])))
