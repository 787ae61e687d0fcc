"""Fills in the report's template and writes the page."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from triage_router.evaluation.measures import Evaluation, Routed
from triage_router.evaluation.report import findings
from triage_router.evaluation.report.charts import Frame
from triage_router.evaluation.robustness import Sensitivity
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.phrases import counted, percent
from triage_router.policies.base.text import normalise
from triage_router.store.folder import RouterFolder, write_atomically

_QUOTED = 300
_REASONS = {
    "unsure": "Not sure enough",
    "out_of_scope": "Unlike anything that it knows",
    "unsure_cut": "Not sure which lines are the request",
    "label_held": "A label that is never automated",
    "rule": "Held by a rule",
    "no_text": "No text",
    "too_long": "Too long",
    "unreadable": "Unreadable",
    "tier_unavailable": "A model was not available",
    "invalid_reply": "A model gave no valid answer",
    "may_be_harmless": "Risky, but it may be well meant",
    "deadline": "Out of time",
}


def check_report(path: Path) -> Path:
    """Refuses at once a place that a long evaluation could not be saved to."""
    path = path.expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html {path}: give a name that ends in .html.")
    if not path.parent.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {path.parent}.")
    return path


def render_report(
    folder: RouterFolder,
    result: Evaluation,
    routed: Sequence[Routed],
    texts: Sequence[str],
    *,
    standing: str,
    source: str,
    remarks: Sequence[str] = (),
    trained_on: int = 0,
    by: str | None = None,
    robustness: Mapping[str, Sensitivity] | None = None,
    outputs: Sequence[Mapping[str, object]] = (),
) -> str:
    """`source` names the file of messages, and `trained_on` counts those of them that trained the router."""
    # A fallback's answers hide what a looser threshold would have decided.
    curve = [] if result.by_fallback else findings.trade_off(routed)
    highest = max([1.5 * result.max_error, *(1.15 * point.error for point in curve)])
    reviewed = [each.reason for each in routed if not each.decided and each.reason != "parked"]
    return render(
        "report.html",
        folder,
        standing,
        source,
        result=result,
        outcome=findings.outcome(result),
        remarks=remarks,
        trained_on=trained_on,
        curve=curve,
        curve_frames={"wide": Frame.reaching(820, 340, highest), "narrow": Frame.reaching(360, 300, highest)},
        square=Frame(400, 340),
        tiers=list(zip(folder.plan.policy.tiers, result.tiers, strict=True)),
        parked=result.reasons.get("parked", 0),
        reviewed=len(reviewed),
        reasons=[(_REASONS.get(it, it), count) for it in result.reasons if (count := reviewed.count(it))],
        weakest=findings.weakest_labels(routed),
        mistakes=findings.confident_mistakes(routed, texts),
        by=by,
        robustness=robustness or {},
        outputs=outputs,
    )


def render(template: str, folder: RouterFolder, standing: str, source: str, **facts: object) -> str:
    pages = Environment(
        loader=PackageLoader("triage_router.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "count": "{:,}".format,
        "counted": counted,
        "share": "{:.1%}".format,
        "budget": percent,
        "quoted": _quoted,
        "reason": lambda reason: _REASONS.get(reason, reason),
    }
    return pages.get_template(template).render(
        folder=folder,
        standing=standing.splitlines(),
        source="standard input" if source == "-" else Path(source).name,
        day=datetime.now(UTC).date().isoformat(),
        **facts,
    )


def write_report(path: Path, page: str) -> None:
    try:
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def _quoted(text: str) -> str:
    line = normalise(text[: 4 * _QUOTED])
    return line if len(line) <= _QUOTED and len(text) <= 4 * _QUOTED else f"{line[:_QUOTED]}…"
