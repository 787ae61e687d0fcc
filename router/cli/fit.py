"""`triage fit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from triage_router.cli.common.arguments import (
    FieldBudgets,
    LabelBudgets,
    LabelColumn,
    LabelMapFile,
    LlmPrice,
    MaxBlocked,
    MaxError,
    MaxMissed,
    Protect,
    TextColumns,
    label_shares,
)
from triage_router.cli.common.terminal import TerminalProgress, say, warn
from triage_router.fitting.configure import choose_policy, own_settings, policy_in, unfitted_policy_in
from triage_router.helpdesk.setup import keep_helpdesk
from triage_router.router import Router
from triage_router.store.folder import check_target
from triage_router.store.replacing import replacement_warning
from triage_router.tasks.registry import task_of


def fit(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The router folder to write.", show_default=False)],
    examples: Annotated[
        str | None,
        typer.Argument(help="Labelled messages: CSV, TSV, JSON Lines or xlsx, or - for standard input."),
    ] = None,
    more: Annotated[
        list[str] | None, typer.Argument(metavar="[MORE]...", help="Further files, such as verdicts.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Labels and their descriptions.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="default, fast, fastest, multilingual, zero-shot, accurate, gpu or moderation.",
        ),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A policy, in place of a preset.")
    ] = None,
    max_error: MaxError = None,
    label_budgets: LabelBudgets = None,
    protect: Protect = None,
    max_missed: MaxMissed = None,
    max_blocked: MaxBlocked = None,
    cases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Moderation: posts labelled allow or hold, to check.")
    ] = None,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Train on every example, and claim no certificate.")
    ] = False,
    certify: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Certify on these, in place of a share of the examples."),
    ] = None,
    unlabelled: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Recent messages with no labels, to compare with the examples, or to learn from if none.",
        ),
    ] = None,
    none_label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The label whose examples are out of scope, or clean.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the split and the training.")] = 0,
    text_columns: TextColumns = None,
    label_column: LabelColumn = None,
    field_columns: Annotated[
        list[str] | None,
        typer.Option("--field-column", metavar="NAME", help="Another column to predict. It may repeat."),
    ] = None,
    tags_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="A column of tags to predict, beside a label or alone.")
    ] = None,
    parent_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Each label's parent, to give when the label is unsure."),
    ] = None,
    field_budgets: FieldBudgets = None,
    label_map: LabelMapFile = None,
    time_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="With this, the newest examples certify.")
    ] = None,
    context_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--context-column",
            metavar="NAME",
            help="A field that is known on arrival, such as the plan. It may repeat.",
        ),
    ] = None,
    group_column: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A thread or customer. Examples that share one count as one."),
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A hub name, a folder, or an embeddings endpoint as URL#MODEL."),
    ] = None,
    safety_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Moderation: a classifier's hub name or folder, or none."),
    ] = None,
    llm_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The last language-model tier's model.")
    ] = None,
    llm_url: Annotated[str | None, typer.Option(metavar="URL", help="A server that runs that model.")] = None,
    llm_price: LlmPrice = None,
    fallback: Annotated[
        bool | None,
        typer.Option(
            help="Take that model's own answer where the router is unsure.",
            show_default="for a server, if there are no examples",
        ),
    ] = None,
) -> None:

    check_target(out)
    policy = policy or (None if preset else unfitted_policy_in(out))
    task, earlier = task_of(choose_policy(preset, policy)), None if policy else policy_in(out)
    with TerminalProgress() as progress:
        if earlier and (keys := own_settings(earlier)):
            progress.note(
                f"{out} has its own {', '.join(keys)}, which this fit will replace. "
                f"To keep them, give --policy {out / 'policy.yaml'} in place of a preset."
            )
        router = Router.fit(
            [examples, *more] if examples and more else examples,
            labels=labels,
            preset=preset,
            policy=policy,
            max_error=max_error,
            label_budgets=label_shares(label_budgets),
            protect=label_shares(protect),
            max_missed=max_missed,
            max_blocked=max_blocked,
            cases=cases or (earlier and task.targets.cases_of(earlier)),
            estimate=estimate,
            certify=certify,
            unlabelled=unlabelled,
            none_label=none_label,
            seed=seed,
            text_columns=text_columns or (),
            label_column=label_column,
            field_columns=field_columns or (),
            tags_column=tags_column,
            parent_column=parent_column,
            field_budgets=label_shares(field_budgets),
            label_map=label_map,
            time_column=time_column,
            context_columns=context_columns or (),
            group_column=group_column,
            encoder=encoder,
            safety_model=safety_model,
            llm_model=llm_model,
            llm_url=llm_url,
            llm_price=llm_price,
            fallback=fallback,
            progress=progress,
        )
    if warning := replacement_warning(router.folder, out):
        warn(warning)
        if sys.stdin.isatty() and sys.stderr.isatty() and not typer.confirm("Replace it?", err=True):
            raise typer.Exit(1)
    with TerminalProgress() as progress:
        progress.start("Saving")
        saved = keep_helpdesk(router.folder, out, progress).copy_to(out)
    say(task_of(saved).report.summary(saved))
    holds = "the examples'" if saved.manifest.examples else "the unlabelled messages'" if unlabelled else None
    say(
        f"\nSaved to {out}{f', which holds {holds} text' if holds else ''}. Next: triage route {out} MESSAGES"
    )
    if not task.report.checks_pass(saved):
        raise typer.Exit(1)
