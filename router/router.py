"""The Python interface."""

import logging
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar, overload

from triage_router.fitting.budgets import as_flags
from triage_router.fitting.configure import choose_policy, configure
from triage_router.fitting.label_map import LabelMapSource
from triage_router.fitting.material import Material, gather_material
from triage_router.fitting.targets import Layout, Options, Sources, files_in
from triage_router.models.base.slots import Slots
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.install import full_install
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import Message
from triage_router.policies.state import State
from triage_router.reading.exported import declared_columns
from triage_router.reading.files.examples import ExampleSource
from triage_router.reading.files.frames import frame_rows, is_frame, with_columns
from triage_router.reading.files.in_memory import DataFrame
from triage_router.reading.files.labels import LabelSource, read_labels
from triage_router.reading.unlabelled import MessageSource
from triage_router.routing.columns import on_request, tabulate, with_problems
from triage_router.routing.decision import Decision
from triage_router.routing.explanation import telling_words
from triage_router.shortlist.encoder.external import Embed, known_function, name_function
from triage_router.store.folder import RouterFolder
from triage_router.store.packing import pack, unpack
from triage_router.store.replacing import replacement_warning
from triage_router.tasks.outputs.columns import OutputColumns
from triage_router.tasks.registry import load_cascade, task_of

NEAREST_EXAMPLES = 2
Frame = TypeVar("Frame", bound=DataFrame)


class Router:
    """Make one with `Router.fit`, `Router.distil` or `Router.load`. It is safe to share between threads."""

    def __init__(
        self,
        folder: RouterFolder,
        scratch: tempfile.TemporaryDirectory[str] | None = None,
        *,
        slots: Slots | None = None,
    ) -> None:
        self.folder = folder
        self.cascade = load_cascade(folder, slots)
        # An unsaved router's files last as long as it does.
        self._scratch = scratch

    @classmethod
    @full_install()
    def fit(
        cls,
        examples: Sources | None = None,
        *,
        labels: LabelSource | None = None,
        preset: str | None = None,
        policy: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        max_error: float | str | None = None,
        label_budgets: Mapping[str, float | str] | None = None,
        protect: Mapping[str, float | str] | None = None,
        max_missed: float | str | None = None,
        max_blocked: float | str | None = None,
        cases: ExampleSource | None = None,
        estimate: bool = False,
        certify: ExampleSource | None = None,
        unlabelled: MessageSource | None = None,
        none_label: str | None = None,
        seed: int = 0,
        text_columns: Sequence[str] = (),
        label_column: str | None = None,
        field_columns: Sequence[str] = (),
        tags_column: str | None = None,
        parent_column: str | None = None,
        field_budgets: Mapping[str, float | str] | None = None,
        label_map: LabelMapSource | None = None,
        time_column: str | None = None,
        context_columns: Sequence[str] = (),
        group_column: str | None = None,
        encoder: str | Embed | None = None,
        safety_model: str | None = None,
        llm_model: str | None = None,
        llm_url: str | None = None,
        llm_price: float | str | None = None,
        fallback: bool | None = None,
        progress: Progress = SILENT,
    ) -> Self:
        """Fits and certifies a cascade. The options are those of `triage fit`.

        `examples` is a path or a list of them, a DataFrame, or (text, label) pairs. `max_error` is 0.05 unless
        the policy has another. When no thresholds can be proven to fit it, the router sends everything to review,
        `certificate` is None, and `summary()` says why. With `preset="moderation"` the budgets are
        `max_missed` and `max_blocked`. `policy` is a file or a dict. `encoder` may be a function from a list of
        texts to their vectors.
        """
        chosen = choose_policy(preset, policy)
        task = task_of(chosen)
        budgets = {"max_error": max_error, "max_missed": max_missed, "max_blocked": max_blocked}
        context = (context_columns,) if isinstance(context_columns, str) else tuple(context_columns)
        flags: dict[str, object] = {
            "--cases": cases,
            "--label-map": label_map,
            "--context-column": context or None,
            "--safety-model": safety_model,
        }
        flags |= {"--label-budget": label_budgets or None, "--protect": protect or None}
        outputs = OutputColumns(field_columns, tags_column, parent_column, field_budgets or {})
        task.allow({**as_flags(budgets), **flags, **outputs.flags, "--unlabelled": unlabelled})
        declared, created = declared_columns(next(iter(files_in(examples)), examples))
        if task.targets.reads_context and not (context or chosen.context_columns):
            context = declared
        if fallback is None and llm_url and examples is None and policy is None and not chosen.moderation:
            fallback = True
        options = Options(
            budgets=budgets,
            none_label=none_label,
            label_budgets=label_budgets or {},
            protect=protect or {},
            context_columns=context,
            group_column=group_column,
            cases=cases,
            encoder=name_function(encoder) if callable(encoder) else encoder,
            safety_model=safety_model,
            llm_model=llm_model,
            llm_url=llm_url,
            llm_price=llm_price,
            fallback=fallback,
            has_examples=examples is not None,
        )
        labels = None if labels is None else read_labels(labels)
        chosen = outputs.into(configure(chosen, options, task.targets), label_column, labels or ())
        material = gather_material(
            task_of(chosen).targets,
            chosen,
            examples,
            labels,
            certify,
            Layout(text_columns, label_column, time_column or created),
            estimate=estimate,
            seed=seed,
            label_map=label_map,
            unlabelled=unlabelled,
            progress=progress,
        )
        task_of(material.policy).allow(flags)
        return cls._trained(material, progress)

    @classmethod
    @full_install()
    def distil(
        cls,
        messages: MessageSource,
        *,
        labels: LabelSource,
        llm_url: str | None = None,
        llm_model: str | None = None,
        max_error: float | str | None = None,
        max_calls: int = 5000,
        certify: ExampleSource | None = None,
        llm_price: float | str | None = None,
        preset: str | None = None,
        policy: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        none_label: str | None = None,
        encoder: str | Embed | None = None,
        seed: int = 0,
        text_columns: Sequence[str] = (),
        label_column: str | None = None,
        progress: Progress = SILENT,
    ) -> Self:
        """Learns from a large model's answers, and falls back on it. The options are those of `triage distil`.

        `messages` is a path, or texts or `Message`s. The certificate is of agreement with the model, which is not
        accuracy, unless `certify` holds people's labels. A repeated call asks only what it has not asked before.
        """
        from triage_router.learning.distil.material import gather_answers

        options = Options(
            budgets={"max_error": max_error},
            none_label=none_label,
            encoder=name_function(encoder) if callable(encoder) else encoder,
            llm_model=llm_model,
            llm_url=llm_url,
            llm_price=llm_price,
            fallback=True,
            has_examples=False,
        )
        chosen = choose_policy(preset or (None if policy else "fast"), policy)
        layout = Layout(text_columns, label_column)
        material = gather_answers(
            chosen, options, messages, labels, certify, layout, max_calls, seed, progress
        )
        return cls._trained(material, progress)

    @classmethod
    def _trained(cls, material: Material, progress: Progress) -> Self:
        scratch = tempfile.TemporaryDirectory(prefix="triage-")
        try:
            return cls(task_of(material.policy).train(material, Path(scratch.name), progress), scratch)
        except BaseException:
            scratch.cleanup()
            raise

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, encoder: Embed | None = None) -> Self:
        """A router that was fitted on a function's embeddings needs that function again, as `encoder`."""
        folder = RouterFolder.open(path)
        if encoder:
            name_function(encoder, folder.plan.policy.shortlist.encoder)
        return cls(folder)

    def __getstate__(self) -> dict[str, Any]:
        """The router's files go into the pickle, so it also loads where its folder is not."""
        return {
            "files": pack(self.folder),
            "encoder": known_function(self.folder.plan.policy.shortlist.encoder),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="triage-")
        folder = unpack(state["files"], scratch.name)
        if state["encoder"]:
            name_function(state["encoder"], folder.plan.policy.shortlist.encoder)
        Router.__init__(self, folder, scratch)

    def __copy__(self) -> Self:
        """A router never changes, so its copies share its models."""
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __deepcopy__(self, _: object) -> Self:
        return self.__copy__()

    def save(self, path: str | os.PathLike[str], *, follow_links: bool = False) -> None:
        """Writes a router folder. A router that is already there stays whole until this one is.

        A link that leads out of the version's folder stays a link, unless you ask to `follow_links`.
        """
        if warning := replacement_warning(self.folder, path):
            logging.getLogger(__name__).warning("%s", warning)
        self.folder.copy_to(path, follow_links=follow_links)

    @property
    def labels(self) -> list[str]:
        return list(self.folder.manifest.names)

    @property
    def version(self) -> str:
        return self.folder.manifest.version

    @property
    def certificate(self) -> str | None:
        """Names the proof that the thresholds fit the budget, or is None where there is none.

        A name that begins with "agreement-" proves agreement with a model, and not accuracy.
        """
        return self.folder.certificate

    def summary(self) -> str:
        """What `triage fit` prints at its end."""
        text = task_of(self.folder).report.summary(self.folder)
        # The commands in it are for the folder that the router will be saved to.
        return text.replace(str(self.folder.path), "DIR") if self._scratch else text

    @overload
    def route(  # type: ignore[overload-overlap]
        self, messages: str | Message, *, examples: bool = False, text: bool = False, explain: bool = False
    ) -> Decision: ...

    @overload
    def route(
        self,
        messages: Frame,
        *,
        examples: bool = False,
        text: bool = False,
        explain: bool = False,
        text_columns: Sequence[str] = (),
    ) -> Frame: ...

    @overload
    def route(
        self,
        messages: Iterable[str | Message],
        *,
        examples: bool = False,
        text: bool = False,
        explain: bool = False,
    ) -> list[Decision]: ...

    def route(
        self,
        messages: Any,
        *,
        examples: bool = False,
        text: bool = False,
        explain: bool = False,
        text_columns: Sequence[str] = (),
    ) -> Any:
        """A decision for a message, a list of them for several, and for a DataFrame a copy with columns added.

        With `examples`, each candidate carries its nearest examples, which are other customers' words.
        With `text`, the decision carries what was classified. With `explain`, its `because` holds the words
        that weighed most, which takes as long as routing a dozen messages. A pandas, Polars or Arrow table is
        read as `triage route` reads a file, and `text_columns` names its subject and text.
        """
        if is_frame(messages):
            return self._route_frame(messages, text_columns, examples=examples, text=text, explain=explain)
        messages = messages.to_pylist() if hasattr(messages, "to_pylist") else messages
        # A mapping or a table of another library iterates over its keys, which are no messages.
        single = isinstance(messages, str | bytes | Message | Mapping) or hasattr(messages, "columns")
        if single or not isinstance(messages, Iterable):
            return self.decide(
                self.cascade.run([_as_message(messages)])[0], examples=examples, text=text, explain=explain
            )
        states = self.cascade.run([_as_message(each) for each in messages])
        return [self.decide(state, examples=examples, text=text, explain=explain) for state in states]

    async def aroute(self, messages: Any, **options: Any) -> Any:
        """`route` on a thread, so that the event loop goes on meanwhile."""
        import asyncio

        return await asyncio.to_thread(self.route, messages, **options)

    def _route_frame(
        self, frame: Any, asked: Sequence[str], *, examples: bool, text: bool, explain: bool
    ) -> Any:
        if examples:
            raise InputError("The nearest examples do not fit in a table. For them, route a list of texts.")
        folder, asked = self.folder, [asked] if isinstance(asked, str) else asked
        rows = frame_rows(frame, folder.manifest.columns, folder.plan.policy.fields, asked)
        decisions = with_problems(rows, self.route([it.message for it in rows], text=text, explain=explain))
        columns = [*task_of(folder).report.csv_columns(folder), *on_request(text=text, explain=explain)]
        return with_columns(frame, tabulate(columns, decisions))

    def decide(
        self, state: State, *, examples: bool = False, text: bool = False, explain: bool = False
    ) -> Decision:
        """The decision that a finished state stands for."""
        covered = state.reason != "fallback" or (
            self.folder.evidence and self.folder.evidence.covers_fallback
        )
        decision = self.cascade.decision(state, self.certificate if covered else None)
        if text:
            decision = replace(decision, text=state.text)
        if explain:
            decision = replace(decision, because=telling_words(self.cascade, state))
        if not (examples and decision.candidates):
            return decision
        names = [each.label for each in decision.candidates]
        nearest = self.cascade.nearest_examples(state, names, NEAREST_EXAMPLES) or [()] * len(names)
        pairs = zip(decision.candidates, nearest, strict=True)
        return replace(decision, candidates=tuple(replace(each, examples=texts) for each, texts in pairs))


def _as_message(given: object) -> Message:
    if not isinstance(given, Message):
        return Message(_as_text(given))
    name = None if given.id is None else str(given.id)
    return replace(given, id=name, text=_as_text(given.text), subject=_as_text(given.subject) or None)


def _as_text(given: object) -> str:
    if isinstance(given, str):
        return given
    # A DataFrame's empty cell is None, NaN or NA, and reads as an empty string.
    if str(given) in ("None", "nan", "<NA>"):
        return ""
    raise InputError(
        f"route() takes a str, a Message, a list of them, or a pandas, Polars or Arrow table, "
        f"and got {type(given).__name__}."
    )
