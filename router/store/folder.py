"""The router folder on disk.

    policy.yaml          the thresholds, and in `version` the pointer to the current version
    versions/VERSION/    one fit, never changed afterwards
    history/VERSION.yaml policy.yaml as it stood when that version was last replaced
    evidence/ID.json     what is known about one exact policy
    evidence/uses.txt    a line for each test on a certify split

The pointer lives in policy.yaml so that one rename switches the weights and their thresholds together.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import TypeAdapter

from triage_router.policies.advance import Plan
from triage_router.policies.base.errors import FolderError, PolicyError, TriageError
from triage_router.policies.base.files import copy_folder
from triage_router.policies.evidence import EVIDENCE_FORMAT, Evidence
from triage_router.policies.proof.calibration import Array
from triage_router.policies.spec.policy import Policy
from triage_router.policies.spec.policy_file import edit_policy, parse_policy, read_policy_text
from triage_router.store.manifest import FOLDER_FORMAT, Manifest
from triage_router.store.migrations import migrate_manifest
from triage_router.store.plan import make_plan

Split: TypeAlias = Literal["tune", "certify"]

POLICY = "policy.yaml"
PREVIOUS_POLICY = "policy.previous.yaml"
HISTORY = "history"
_USES = "evidence/uses.txt"
_USE = re.compile(r"\w+ [0-9.e-]+ [0-9a-f]{8}( \w+( \d+){3})?\s*")
_EVIDENCE = TypeAdapter(Evidence)


class Found(NamedTuple):
    """What one test showed of the certify messages. Later forecasts take it into account."""

    setup: str
    """Identifies the policy apart from its budget and thresholds."""
    passed: int
    decided: int
    wrong: int


@dataclass(frozen=True)
class RouterFolder:
    """A folder as it stood when it was opened. Opening one loads no model."""

    path: Path
    policy_text: str
    manifest: Manifest
    plan: Plan
    evidence: Evidence | None
    """None once the policy has been edited by hand."""

    @classmethod
    def open(cls, path: str | os.PathLike[str], policy_text: str | None = None) -> Self:
        """`policy_text` stands in for the folder's policy.yaml."""
        path = Path(path).expanduser()
        if policy_text is None and not (path / POLICY).is_file():
            raise FolderError(
                f"{path} is not a router folder: it has no {POLICY}.\n"
                f"Make one with: triage fit EXAMPLES --out {path}"
            )
        text = read_policy_text(path / POLICY) if policy_text is None else policy_text
        policy = parse_policy(text, str(path / POLICY))
        if policy.version is None and not (path / "versions").exists():
            raise FolderError(f"{path} holds no router yet. Make one with: triage fit EXAMPLES --out {path}")
        if policy.version is None or not (path / "versions" / policy.version).is_dir():
            present = ", ".join(sorted(entry.name for entry in path.glob("versions/v*"))) or "none"
            raise PolicyError(
                f'{path / POLICY}, at version: "{policy.version or ""}" is not a fitted version of this '
                f"router. Its versions are: {present}."
            )
        with readable(path):
            stored = _read_json(path / "versions" / policy.version / "manifest.json", FOLDER_FORMAT)
            manifest = Manifest.model_validate(migrate_manifest(stored))
            if manifest.version != policy.version:
                raise ValueError(f"the manifest in versions/{policy.version} names another version.")
            record = path / "evidence" / f"{policy.id}.json"
            evidence = (
                _EVIDENCE.validate_python(_read_json(record, EVIDENCE_FORMAT)) if record.exists() else None
            )
        return cls(path.resolve(), text, manifest, make_plan(policy, manifest, str(path / POLICY)), evidence)

    @property
    def version_path(self) -> Path:
        return self.path / "versions" / self.manifest.version

    @property
    def certificate(self) -> str | None:
        """One of agreement says so in its name, wherever that is shown."""
        name = self.evidence.certificate if self.evidence else None
        return f"agreement-{name}" if name and self.agreement else name

    @property
    def agreement(self) -> str | None:
        """The model whose answers the evidence counts as right. None where people's labels are."""
        return None if self.evidence and self.evidence.from_audits else self.manifest.agrees_with

    def command(self, name: str, *words: str) -> str:
        """A `triage` command on this folder, as it is typed in a shell."""
        return shlex.join(["triage", *name.split(), str(self.path), *words])

    def under(self, policy: Policy) -> Self:
        """The same version with another policy, in memory only."""
        return replace(self, plan=make_plan(policy, self.manifest, str(self.path / POLICY)))

    def write_policy(self, policy: Policy, evidence: Evidence | None) -> Self:
        """Edits policy.yaml, keeping the user's comments and order."""
        commit(self.path, edit_policy(self.policy_text, policy), evidence)
        return type(self).open(self.path)

    def scores(self, split: Split) -> dict[str, Array]:
        """What the models made of the tune or the certify messages, as the task stored it."""
        with readable(self.path), np.load(self.version_path / f"{split}.npz") as stored:
            return dict(stored)

    @property
    def certify_uses(self) -> int:
        return sum(line.split()[0] == self.manifest.certify_split for line in _uses(self.path))

    def record_use(self, budget: float, found: Found | None = None) -> None:
        """Counts one more test on the certify messages."""
        words = [self.manifest.certify_split, budget, secrets.token_hex(4), *(found or ())]
        with writable(self.path):
            _append_uses(self.path, [" ".join(map(str, words))])

    def earlier_tests(self, setup: str) -> dict[float, Found]:
        """What the tests of these models and settings found, by their budget."""
        with readable(self.path):
            lines = [line.split() for line in _uses(self.path)]
            return {float(it[1]): Found(setup, *map(int, it[4:7])) for it in lines if it[3:4] == [setup]}

    def copy_to(self, target: str | os.PathLike[str], *, follow_links: bool = False) -> Self:
        """Makes this version current in `target`. Until the last step, a router there stays as it was."""
        target = check_target(target)
        with writable(target):
            version = target / "versions" / self.manifest.version
            if not version.exists():
                draft = version.with_name(f".{version.name}-{secrets.token_hex(4)}")
                try:
                    if follow_links:
                        shutil.copytree(self.version_path, draft, copy_function=_copy_durably)
                    else:
                        copy_folder(self.version_path, draft, _copy_durably)
                    draft.rename(version)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
            known = _uses(target)
            _append_uses(target, [line for line in _uses(self.path) if line not in known])
            previous = read_policy_text(target / POLICY) if (target / POLICY).exists() else self.policy_text
            if previous != self.policy_text:
                _keep_replaced(target, previous)
        commit(target, self.policy_text, self.evidence)
        return type(self).open(target)


def commit(path: Path, policy_text: str, evidence: Evidence | None) -> None:
    """Every policy.yaml is written here, and one that would not open is refused."""
    RouterFolder.open(path, policy_text)
    with writable(path):
        if evidence:
            (path / "evidence").mkdir(exist_ok=True)
            write_atomically(
                path / "evidence" / f"{evidence.policy_id}.json",
                _EVIDENCE.dump_json(evidence, indent=1, by_alias=True),
            )
        write_atomically(path / POLICY, policy_text.encode())


def _keep_replaced(path: Path, policy_text: str) -> None:
    write_atomically(path / PREVIOUS_POLICY, policy_text.encode())
    # It may hold an edit that was never valid.
    with suppress(PolicyError):
        if version := parse_policy(policy_text, POLICY).version:
            (path / HISTORY).mkdir(exist_ok=True)
            write_atomically(path / HISTORY / f"{version}.yaml", policy_text.encode())


def _read_json(file: Path, known_format: int) -> Any:
    stored = json.loads(file.read_bytes())
    if "format" in stored and stored["format"] not in range(1, known_format + 1):
        raise FolderError(
            f"{file} has format {stored['format']}, and this release reads up to {known_format}. "
            "Upgrade triage-router."
        )
    return stored


def write_version(
    root: Path, manifest: Manifest, scores: Mapping[Split, Mapping[str, Array]]
) -> RouterFolder:
    """Completes a version whose models are saved. It becomes a router once its policy is committed."""
    folder = RouterFolder(root, "", manifest, make_plan(manifest.policy, manifest, POLICY), None)
    write_atomically(folder.version_path / "manifest.json", manifest.model_dump_json().encode())
    for split, arrays in scores.items():
        # In a copied version it may be a link, which a write must not go through.
        (folder.version_path / f"{split}.npz").unlink(missing_ok=True)
        np.savez(folder.version_path / f"{split}.npz", allow_pickle=False, **arrays)
    return folder


def _uses(path: Path) -> list[str]:
    """The file may be a link to anything, so only lines of the right form are read, and so copied."""
    text = (path / _USES).read_text(encoding="utf-8", errors="replace") if (path / _USES).exists() else ""
    return [line for line in text.splitlines() if _USE.fullmatch(line)]


def _append_uses(path: Path, lines: list[str]) -> None:
    (uses := path / _USES).parent.mkdir(parents=True, exist_ok=True)
    if uses.is_symlink():
        write_atomically(uses, "".join(f"{line}\n" for line in _uses(path)).encode())
    with uses.open("a", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def check_target(target: str | os.PathLike[str]) -> Path:
    """Refuses at once a place that a long fit could not be saved to."""
    target = Path(target).expanduser()
    existing = next(folder for folder in (target, *target.absolute().parents) if os.path.lexists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise FolderError(f"A router cannot be saved to {target}: {existing} is not a writable folder.")
    return target


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}-{secrets.token_hex(4)}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_durably(source: str | Path, target: str | Path) -> None:
    shutil.copyfile(source, target)
    with Path(target).open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except TriageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0]
        raise FolderError(
            f"The router in {path} is damaged: {cause}\nRestore it, or fit it again."
        ) from error


@contextmanager
def writable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FolderError(
            f"{path} cannot be written: {error}. A router that was there is unchanged."
        ) from error
