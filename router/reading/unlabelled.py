"""Messages with no labels, which show a fit what the traffic is like."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import counted
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import Columns, Example, Message
from triage_router.policies.spec.policy import Policy
from triage_router.reading.context import lack_warning, lacking
from triage_router.reading.files.frames import frame_rows, is_frame
from triage_router.reading.files.messages import open_messages
from triage_router.reading.origins import NO_LABEL
from triage_router.reading.prepare import prepare_examples

MessageSource: TypeAlias = str | os.PathLike[str] | Iterable[str | Message]


def read_unlabelled(
    source: MessageSource,
    policy: Policy,
    fitted: Columns,
    progress: Progress,
    text_columns: Sequence[str] = (),
) -> list[Example]:
    """Reads a file as `triage route` does, and gives the messages that the models would see, prepared."""
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        with open_messages(
            name if name == "-" else Path(name),
            text_columns=text_columns,
            fitted=fitted,
            fields=policy.fields,
        ) as file:
            messages = [row.message for row in file.rows]
        for note in file.notes:
            progress.note(note)
    elif is_frame(source):
        name, messages = (
            "The DataFrame",
            [it.message for it in frame_rows(source, fitted, policy.fields, text_columns)],
        )
    else:
        name, messages = "The unlabelled list", _in_memory(source)
    kept = prepare_unlabelled([Example(it.content, NO_LABEL, message=it) for it in messages], policy)
    if not kept:
        raise InputError(f"{name} has no message that the models would read. Give a file of recent messages.")
    if left := len(messages) - len(kept):
        progress.note(
            f"Left out {counted(left, 'unlabelled message')} with no readable text, or that a rule settles."
        )
    if unseen := lacking(messages, policy.context_columns):
        progress.note(lack_warning(name, unseen))
    return kept


def prepare_unlabelled(examples: Sequence[Example], policy: Policy) -> list[Example]:
    return prepare_examples(examples, policy, SILENT)[0]


def _in_memory(source: Iterable[str | Message]) -> list[Message]:
    given: list[object] = list(source)
    if wrong := [it for it in given if not isinstance(it, str | Message)]:
        raise InputError(
            f"Unlabelled messages are a path, a DataFrame, or a list of str or Message, "
            f"and this got {type(wrong[0]).__name__}."
        )
    return [it if isinstance(it, Message) else Message(str(it)) for it in given]
