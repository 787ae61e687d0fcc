"""The `triage` command. Only the module of the command that is run is imported, so that `--help` is quick."""

import io
import os
import signal
import sys
from collections.abc import Container
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from triage_router.policies.base.errors import TriageError
from triage_router.policies.base.install import full_install

_SUMMARIES = {
    "demo": "Fit a router on bundled support messages, and route some new ones.",
    "fit": "Turn labelled examples into a router that keeps an error budget (5% unless you give one).",
    "distil": "Make a router from unlabelled messages and a large model's answers, which it falls back on.",
    "route": "Decide each message, or send it to review. One result for each row, in order.",
    "eval": "Measure a router on labelled messages.",
    "policy": "Show every threshold with its evidence, or what another budget would do. No model runs.",
    "sample": "Write a sheet of messages to label: some at random to certify on, and some chosen to train on.",
    "suspects": "List the examples whose labels are probably wrong, and the labels that cannot be told apart.",
    "topics": "Group the messages that went to review, to find what your labels lack.",
    "refit": "Learn from people's verdicts, and show the new version beside the old.",
    "promote": "Make the last refit's version current.",
    "rollback": "Go back to the version before the last fit, refit or change of labels.",
    "serve": "Run the HTTP API, the workers and, unless you name your own, a private Redis.",
    "worker": "Work on the queued messages of one tier, or of all. Start as many as you need, on any machine.",
    "queue": "Show the queues and the dead letters, retry those, export the verdicts, or purge old ones.",
    "keys": "Make, list and revoke the service's named keys, each with a role.",
    "check": "Test the helpdesk's credentials, and that it would take the policy's writes. Nothing is written.",
    "ask": "Put any question with options to a language model, and get a probability for each.",
    "sweep": "Measure a model server against requests in flight, and recommend a cap.",
    "labels": "List or change a router's labels. No language model is trained.",
    "helpdesk": "Route a helpdesk's tickets: in shadow mode, then label by label.",
}
_PLACES = {
    "eval": "evaluate:evaluate",
    "promote": "refit:promote",
    "rollback": "refit:rollback",
    "serve": "service.serve:serve",
    "worker": "service.worker:worker",
    "queue": "service.queue:queue",
    "keys": "service.keys:app",
    "check": "service.helpdesk:check",
    "labels": "labels:app",
    "helpdesk": "service.helpdesk:app",
}
"""Any other command is the function of its own name, in the module of its own name."""


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Only the parser sees that an option was repeated."""
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        if [option.name for option in given].count("label_column") > 1:
            print(
                f'--label-column was given more than once, and the last is used: "{values["label_column"]}".\n'
                "To predict several columns, name the others with triage fit --field-column.",
                file=sys.stderr,
            )
        return super().parse_args(ctx, args)


def _build_app(loaded: Container[str]) -> typer.Typer:
    """The commands that are not `loaded` are only listed."""
    # Typer's tracebacks can show local variables, and those hold customers' text.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name, summary in _SUMMARIES.items():
        place = _PLACES.get(name, f"{name}:{name}")
        command = resolve_name(f"{__name__}.{place}") if name in loaded else lambda: None
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, help=summary)
        else:
            app.command(name, cls=_Command, help=summary)(command)
    return app


def __getattr__(name: str) -> typer.Typer:
    """`app` has every command loaded, for a caller that runs them in its own process."""
    if name == "app":
        return _build_app(_SUMMARIES)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _print_version(asked: bool) -> None:
    if asked:
        from triage_router import __version__

        print(__version__)
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Sort messages into your labels, and automate as much as is proven to fit your error budget."""


def _let_idle_threads_sleep() -> None:
    """BLAS and OpenMP threads spin as they wait, and on small batches that costs more than the products.

    They read these settings as they load, so this must come before the numerics are imported.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # As an exception, a plain kill removes a fit's scratch files as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    command = next((word for word in sys.argv[1:] if not word.startswith("-")), "")
    if command in ("serve", "worker"):
        _let_idle_threads_sleep()
    try:
        with full_install():
            _build_app([command])(prog_name="triage")
    except TriageError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
