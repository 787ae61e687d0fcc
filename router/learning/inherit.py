"""What a new version takes over from the current one, whether labels change or verdicts are folded in."""

from collections.abc import Sequence
from pathlib import Path

from triage_router.fitting.material import Material, Teacher, describe_labels
from triage_router.fitting.run import Earlier
from triage_router.fitting.split import extend_split
from triage_router.policies.base.errors import PolicyError
from triage_router.policies.base.files import copy_folder
from triage_router.policies.base.phrases import quoted
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import Label, Sample
from triage_router.policies.spec.policy import GATES, Policy
from triage_router.policies.spec.policy_file import edit_policy
from triage_router.policies.spec.section import digest, settings
from triage_router.reading.files.columns import without
from triage_router.reading.mail.envelope import read_envelope
from triage_router.reading.prepare import prepare_examples
from triage_router.reading.unlabelled import prepare_unlabelled
from triage_router.store.dataset import Dataset, stored_unlabelled
from triage_router.store.folder import POLICY, RouterFolder, write_atomically
from triage_router.store.manifest import Manifest, new_version
from triage_router.tasks.registry import task_of


def stored_labels(folder: RouterFolder) -> list[Label]:
    return [Label(label.name, label.description, label.parent) for label in folder.manifest.labels]


def stored_data(folder: RouterFolder, progress: Progress = SILENT) -> Dataset:
    """The version's examples, as the rules stand now. The models see no message that a rule settles."""
    data, policy = Dataset.read(folder), folder.plan.policy
    for key in ("read_characters", "clean_mail", "mail_version"):
        if (now := getattr(policy, key)) != (then := getattr(folder.manifest.policy, key)):
            raise PolicyError(
                f"{folder.path / POLICY} sets {key} to {now}, and the stored examples were read with {then}.\n"
                "Undo that edit, or fit again from the examples."
            )
    changed = _conditions(policy) != _conditions(folder.manifest.policy)
    kept, settled = prepare_examples([*data.samples, *data.settled], policy, progress if changed else SILENT)
    # An example of format 1 has no original, and keeps its text, which a second cleaning could cut further.
    gone = {id(each) for each in settled}
    known = {id(each.message): each for each in kept if isinstance(each, Sample)}
    samples = [known.get(id(each.message), each) for each in data.samples if id(each) not in gone]
    returning = [each for each in kept if not isinstance(each, Sample)]
    return Dataset(
        extend_split(samples, returning, folder.manifest.seed),
        [each.example if isinstance(each, Sample) else each for each in settled],
    )


def _conditions(policy: Policy) -> set[str]:
    """All that settles a message before the models, whatever it then does with it."""
    return {*policy.park, *(digest(settings(rule, deciding=False)) for rule in policy.rules)}


def _check_originals(folder: RouterFolder, certify: Sequence[Sample]) -> None:
    """Format 1 kept only what the models read. That is enough to try a new phrase on, and for no other edit."""
    now = folder.plan.policy
    phrases = now.model_copy(
        update={"park": (), "rules": [it for it in now.rules if not (it.sender or it.header or it.field)]}
    )
    before = _conditions(folder.manifest.policy)
    if _conditions(now) != before | _conditions(phrases) and any(
        sample.message is None for sample in certify
    ):
        raise PolicyError(
            f"The rules or `park` in {folder.path / POLICY} have changed, and this router was fitted by a release "
            "that kept no senders, headers or fields. So it is unknown which certify messages the models see now.\n"
            f"Fit it again with: triage fit EXAMPLES --policy {folder.path / POLICY} --out {folder.path}"
        )


def _check_fields(folder: RouterFolder, certify: Sequence[Sample]) -> None:
    """A fit keeps only the columns that its policy names, so a later rule may need one that is gone."""
    for name in without(folder.plan.policy.fields, folder.manifest.policy.fields):
        if certify and not any(read_envelope(sample.original).values_of(name) for sample in certify):
            raise PolicyError(
                f"A rule in {folder.path / POLICY} reads the field {quoted(name)}, which the stored examples "
                "lack. So it is unknown which certify messages the models see now.\n"
                f"Fit it again with: triage fit EXAMPLES --policy {folder.path / POLICY} --out {folder.path}"
            )


def set_by_hand(folder: RouterFolder) -> bool:
    """Whether the thresholds may be the user's own."""
    return folder.evidence is None or folder.evidence.basis == "by_hand"


def inherit(
    folder: RouterFolder,
    labels: Sequence[Label],
    data: Dataset,
    policy: Policy,
    *,
    by_hand: bool,
) -> Material:
    """With `by_hand` the thresholds stay. Gates that the user set stay in any case."""
    manifest = folder.manifest
    _check_originals(folder, data.certify)
    _check_fields(folder, data.certify)
    if not by_hand:
        own = {
            gate: value
            for gate in GATES
            if (value := getattr(policy.out_of_scope, gate)) != getattr(manifest.policy.out_of_scope, gate)
            or gate not in manifest.placed_gates
        }
        policy = policy.unfitted()
        policy = policy.model_copy(update={"out_of_scope": policy.out_of_scope.model_copy(update=own)})
    if policy.tags_alone:
        tags = {tag for it in data.train for tag in task_of(folder).targets.labels_of(it, policy)}
        labels = [*labels, *map(Label, tags - {label.name for label in labels})]
    wordings = {label.name: label.wording for label in manifest.labels}
    return Material(
        policy,
        describe_labels(
            sorted(labels, key=lambda label: label.name), data, wordings, task_of(folder).targets, policy
        ),
        data,
        manifest.seed,
        manifest.estimate,
        manifest.examples + len(data.samples) - len(Dataset.read(folder).samples),
        manifest.columns,
        by_hand,
        manifest.certify_split,
        unlabelled=prepare_unlabelled(stored_unlabelled(folder), policy),
        teacher=Teacher(tokens=last.tokens if (last := manifest.tiers.get(policy.tiers[-1].name)) else None),
    )


def fit_again(
    folder: RouterFolder, material: Material, scratch: Path, progress: Progress, *, keep_tuning: bool
) -> RouterFolder:
    """The new policy keeps the comments and the order of the folder's."""
    task = task_of(folder)
    same_models = folder.manifest.tiers if task.budgets.scores_apply(folder) else {}
    earlier = Earlier(
        task.cascade.load(folder), {name: it.identity for name, it in same_models.items()}, keep_tuning
    )
    fitted = task.train(material, scratch, progress, earlier)
    return RouterFolder.open(scratch, edit_policy(folder.policy_text, fitted.plan.policy))


def copy_version(folder: RouterFolder, scratch: Path, manifest: Manifest, data: Dataset) -> Manifest:
    """The current weights under a new version's name. Returns `manifest` as it was written there."""
    version = new_version()
    policy = manifest.policy.as_version(version)
    fields = {name: getattr(manifest, name) for name in Manifest.model_fields}
    named = Manifest(**fields | {"version": version, "policy": policy})
    copy = copy_folder(folder.version_path, scratch / "versions" / version)
    write_atomically(copy / "manifest.json", named.model_dump_json().encode())
    data.write(copy)
    return named
