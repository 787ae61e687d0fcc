"""`triage keys`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from triage_router.cli.common.arguments import AsJson, Folder
from triage_router.cli.common.terminal import say, warn
from triage_router.policies.base.phrases import table
from triage_router.store.folder import RouterFolder
from triage_router.store.keys import Role, add_key, read_keys, revoke_key

app = typer.Typer(no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The person or program that holds the key.")]


def _path(folder: Path) -> Path:
    return RouterFolder.open(folder).path


@app.command(help="Make a key, and print it. From then on the service asks every caller for a key.")
def add(
    folder: Folder,
    name: Name,
    role: Annotated[
        Role,
        typer.Option(
            case_sensitive=False,
            help="submit sends messages and reads its own results, review works the queue, and admin does all.",
        ),
    ],
) -> None:
    print(add_key(_path(folder), name, role))


@app.command("list", help="List the keys' names and roles.")
def list_keys(folder: Folder, as_json: AsJson = False) -> None:
    keys = read_keys(_path(folder))
    if as_json:
        print(json.dumps([it.model_dump(exclude={"sha256"}) for it in keys], indent=1))
    elif keys:
        rows = [(it.name, it.role, it.created[:10], (it.revoked or "-")[:10]) for it in keys]
        say(table(("name", "role", "created", "revoked"), rows))
    else:
        say(f"There are no named keys. Make one with: triage keys add {folder} NAME --role review")


@app.command(help="End a key. A running service refuses it from its next request on.")
def revoke(folder: Folder, name: Name) -> None:
    revoke_key(_path(folder), name)
    warn(f'The key "{name}" is revoked.')
