"""`triage demo`."""

import shutil
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from triage_router.cli.common.terminal import TerminalProgress, say
from triage_router.policies.base.errors import InputError
from triage_router.reading.files import open_messages
from triage_router.router import Router
from triage_router.routing.decision import Decision
from triage_router.store.folder import check_target

BUDGET = 0.08


def demo(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the demo's router here.")] = None,
    fast: Annotated[
        bool, typer.Option("--fast", help="Stop before the language model is downloaded.")
    ] = False,
    files: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Only write the sample files there, for the tutorials."),
    ] = None,
) -> None:
    for target in filter(None, (out, files)):
        check_target(target)
    say("These messages to an online shop are synthetic and model-labelled: no measure of real accuracy.\n")
    with resources.as_file(resources.files("triage_router.demo")) as package:
        if files:
            return _write_files(package / "data", files.expanduser())
        router = _show(package / "data", "fast")
        if not fast:
            say("\nNow a language model of 1 GB is added for the unsure messages. Ctrl-C stops here.\n")
            router = _show(package / "data", "default")
    if out:
        router.save(out)
        return say(f'\nNext: triage route {out} --text "where is my parcel?"')
    return say("\nNext: triage fit YOUR_TICKETS.csv --out my-router --max-error 0.05")


def _write_files(data: Path, folder: Path) -> None:
    samples = sorted(data.glob("*.csv"))
    for sample in samples:
        if (own := folder / sample.name).exists() and own.read_bytes() != sample.read_bytes():
            raise InputError(f"{own} exists, and would be replaced. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        shutil.copyfile(sample, folder / sample.name)
    say(f"Wrote {', '.join(it.name for it in samples)} to {folder}.")


def _show(data: Path, preset: str) -> Router:
    with TerminalProgress() as progress:
        router = Router.fit(
            data / "examples.csv",
            labels=data / "labels.csv",
            preset=preset,
            max_error=BUDGET,
            progress=progress,
        )
        with open_messages(data / "messages.csv") as file:
            messages = [row.message for row in file.rows]
        progress.start(f"Routing {len(messages)} new messages")
        routed = list(zip(messages, router.route(messages), strict=True))
    say(router.summary())

    decided = [pair for pair in routed if pair[1].outcome == "decided"]
    review = [pair for pair in routed if pair[1].outcome == "review"]
    say(f"\nOf {len(routed)} new messages, {len(decided)} were decided and {len(review)} went to review.")
    kinds = {
        "Decided by the small model": [pair for pair in decided if len(pair[1].trace) == 1],
        "Escalated to the generative model": [pair for pair in decided + review if len(pair[1].trace) > 1],
        "Sent to review, still unsure": [pair for pair in review[::-1] if pair[1].reason == "unsure"],
        "Sent to review, out of scope": [pair for pair in review if pair[1].reason == "out_of_scope"],
    }
    for title, pairs in kinds.items():
        for message, decision in pairs[:1]:
            say(f'\n{title}\n  "{message.text}"\n{_path(decision)}')
    return router


def _path(decision: Decision) -> str:
    lines = [
        f"  {step.tier}: {step.label} at {step.confidence:.0%}"
        + ("" if step.threshold is None else f" (needs {step.threshold:.0%})")
        for step in decision.trace
    ]
    suggestions = ", ".join(each.label for each in decision.candidates[:3])
    return "\n".join([*lines, f"  -> {decision.label or f'a person, with the suggestions {suggestions}'}"])
