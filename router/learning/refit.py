"""Folding verdicts into a candidate version, and judging whether it should replace the current one."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triage_router.learning.comparison import Comparison, compare, score
from triage_router.learning.folding import Folded, fold_in
from triage_router.learning.history import stage
from triage_router.learning.inherit import fit_again, inherit, set_by_hand, stored_data, stored_labels
from triage_router.learning.outputs import fresh_to_certify, lost_certificates, with_labels
from triage_router.learning.recalibration import can_certify, divide, recalibrate, tunes
from triage_router.policies.base.files import copy_folder
from triage_router.policies.base.phrases import counted, listed, quoted
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import Example, Sample
from triage_router.policies.spec.section import digest
from triage_router.reading.prepare import prepare_examples
from triage_router.store.dataset import Dataset
from triage_router.store.folder import RouterFolder, check_target, writable
from triage_router.tasks.registry import task_of


@dataclass(frozen=True, slots=True)
class Refit:
    old: RouterFolder
    new: RouterFolder
    learned: int
    fresh: bool
    """The messages that were kept apart are audits or a fresh file, and not those of an earlier fit."""
    comparison: Comparison | None
    """None where there is no message that neither version trained on."""
    suspect: bool = False
    """A drift alarm stands, and the audits that certify may be from before the change."""

    @property
    def obstacle(self) -> str | None:
        """Why the new version waits for a person's word, or None if it need not."""
        if not (self.new.certificate and self.comparison):
            return "it is not certified"
        if not self.fresh:
            return "it was checked on the earlier certify messages, which say nothing of today's traffic"
        if self.suspect:
            return "a drift alarm stands, and these audits may be older than the change (give --since DATE)"
        if lost := lost_certificates(self.old, self.new):
            return f"{listed([quoted(name) for name in lost])} would no longer be certified"
        if self.comparison.new.decided < self.comparison.old.decided:
            return "it automates less"
        if set_by_hand(self.old):
            return "policy.yaml was edited by hand, and its thresholds would be replaced"
        return None


def refit(
    folder: RouterFolder,
    verdicts: Sequence[Example],
    *,
    quick: bool = False,
    estimate: bool = False,
    keep_adapters: bool = False,
    progress: Progress = SILENT,
) -> Refit | None:
    """Leaves the new version as the folder's candidate. None where the verdicts hold nothing new."""
    check_target(folder.path)
    data = stored_data(folder, progress)
    read, settled = prepare_examples(verdicts, folder.plan.policy, progress)
    samples, settled = data.samples, list({each.text: each for each in (*data.settled, *settled)}.values())
    progress.start("Grouping copies")
    folded = fold_in(samples, read, set(folder.manifest.names), folder.manifest.seed)
    if not (quick or folded.train):
        folded = _with_some_to_train(folder, samples, read, folded)
    every, folded, policy = folded, with_labels(folded), folder.plan.policy
    fresh = can_certify(folder, folded.fresh, folded.earlier)
    with tempfile.TemporaryDirectory(prefix="triage-") as name:
        scratch = Path(name)
        with writable(scratch):
            if (evidence := folder.path / "evidence").is_dir():
                copy_folder(evidence, scratch / "evidence")
        if quick:
            tune, certify = divide(folder, folded.fresh)
            train = [sample for sample in samples if not sample.certify]
            kept = Dataset([*train, *fresh_to_certify(policy, certify, every, progress)], settled)
            new, compared = recalibrate(
                folder, kept, tune, _split(folder, folded, certify), scratch, progress
            )
            return Refit(folder, stage(folder, new), 0, True, compared)

        _explain(folder, folded, progress)
        unchanged = {(it.text, it.target) for it in folded.fresh} <= {(it.text, it.target) for it in samples}
        if not folded.learned and (unchanged or not fresh or estimate):
            return None
        certify = [] if estimate else folded.fresh if fresh else folded.earlier
        held = certify and (fresh_to_certify(policy, certify, every, progress) if fresh else every.earlier)
        material = inherit(
            folder,
            stored_labels(folder),
            Dataset(sorted([*folded.train, *held], key=lambda sample: sample.draw), settled),
            policy,
            by_hand=set_by_hand(folder) and not certify and not estimate,
        )
        material = replace(
            material,
            estimate=estimate or (material.estimate and not certify),
            certify_split=_split(folder, folded, certify),
        )
        new = fit_again(folder, material, scratch, progress, keep_tuning=keep_adapters)
        # Staged first, so that trouble with the old version does not cost the new one.
        new = stage(folder, new)
    apart = certify or folded.fresh or folded.earlier
    comparison = _compare(folder, new, apart, progress) if apart else None
    return Refit(folder, new, folded.learned, apart is folded.fresh, comparison)


def _with_some_to_train(
    folder: RouterFolder, samples: Sequence[Sample], verdicts: Sequence[Example], folded: Folded
) -> Folded:
    """Where all that a router has is random rows, a third of them calibrate it, unless the proof needs them."""
    thinned = [replace(it, origin="review") if tunes(it.text) else it for it in verdicts]
    divided = fold_in(samples, thinned, set(folder.manifest.names), folder.manifest.seed)
    spare = can_certify(folder, divided.fresh, folded.fresh) or not can_certify(folder, folded.fresh)
    return divided if spare else folded


def _split(folder: RouterFolder, folded: Folded, certify: Sequence[Sample]) -> str:
    """An export holds last week's audits again. While those are the most, their uses go on counting."""
    texts = {sample.text for sample in certify}
    tested = len(texts & {sample.text for sample in folded.earlier})
    earlier = folder.manifest.certify_split
    return earlier if earlier and 2 * tested >= len(texts) else digest(sorted(texts))


def _compare(old: RouterFolder, new: RouterFolder, apart: Sequence[Sample], progress: Progress) -> Comparison:
    # A fit has scored its certify messages in their order, and with a language model perhaps only the first.
    scores = new.scores("certify") if new.manifest.certify_split else score(new, apart, progress)
    return compare(old, score(old, apart[: len(scores["truth"])], progress), new, scores)


def _explain(folder: RouterFolder, folded: Folded, progress: Progress) -> None:
    if folded.withheld:
        progress.note(
            f"Kept {counted(folded.withheld, 'verdict')} from training, as copies of certify messages."
        )
    if folded.familiar:
        progress.note(
            f"Kept {counted(folded.familiar, 'random message')} from certifying, as copies of training examples."
        )
    for need in task_of(folder).budgets.needs(folder, folded.fresh):
        if need.found < need.least:
            progress.note(
                f"Certifying on today's traffic takes at least {need.least:,} distinct random {need.kind}, and "
                f"there are {need.found:,}. Set audit.share in policy.yaml, or give --certify FILE."
            )
