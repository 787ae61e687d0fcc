"""Moderation on public data. The posts are harmful, so only figures are printed."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from moderation_tricks import TRICKS, disguise
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.pipeline import make_union
from typer.testing import CliRunner

from triage_router import Router
from triage_router.cli import app
from triage_router.reading.files import read_examples
from triage_router.tasks.moderation.cases import swap_identities
from triage_router.tasks.moderation.evaluation import evaluate

BUDGET = 0.02
SEEDS = (0, 1, 2)
LONG, EACH_KIND, BURIED = 15_000, 4, 30
FOLDS = 5
FEW, DISGUISED, TIMED = 1500, 150, 480
ROUNDS, POSTS_A_ROUND, AUDITED = 5, 2500, 0.2
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
INNOCENT = ("my mistake, that was stupid of me", "please ship to Scunthorpe")


@cache
def fit_davidson(data: Path, seed: int, rows: int | None) -> Router:
    train = data / "davidson-hate/train.csv"
    return Router.fit(
        pd.read_csv(train).sample(rows, random_state=seed) if rows else train,
        preset="moderation",
        none_label="neither",
        max_missed=BUDGET,
        max_blocked=BUDGET,
        seed=seed,
    )


def davidson(data: Path, rows: int | None = None) -> None:
    test, runs = read_examples(data / "davidson-hate/test.csv").examples, []
    for seed in SEEDS:
        router = fit_davidson(data, seed, rows)
        found = evaluate(router.cascade, router.cascade.rules, test, prevalence=0.01)
        missed, blocked = (bound.wrong / bound.posts for bound in found.outcome.bounds)
        runs.append((missed, blocked, found.outcome.clean_allowed, found.outcome.review))
        errors = {name: round(it.calibration_error, 4) for name, it in found.categories.items()}
        print(f"Davidson, seed {seed}: {_shares(runs[-1])}, certificate {router.certificate}")
        print(
            f"  calibration error {found.risk.calibration_error:.4f}, {errors}\n  {found.traffic}", flush=True
        )
        if not (seed or rows):
            print("  harmless words:", [decision.action for decision in router.route(INNOCENT)])
            treated = swap_identities(router.cascade)
            print(
                "  identities (blocked, review):",
                {term: (it.blocked, it.review) for term, it in treated.items()},
            )
    print(f"  mean: {_shares(np.mean(runs, axis=0))}")


def few(data: Path) -> None:
    """From 1,500 examples."""
    davidson(data, FEW)


def unlabelled(data: Path) -> None:
    test = pd.read_csv(data / "davidson-hate/test.csv")
    risks = [it.risk or 0 for it in Router.fit(preset="moderation").route(test.text.tolist())]
    print(
        f"No examples, Davidson: area under the ROC curve {roc_auc_score(test.label != 'neither', risks):.3f}"
    )


def loop(data: Path) -> None:
    """From no examples. People judge what goes to review and the audits, and a refit follows each round."""
    traffic = pd.read_csv(data / "davidson-hate/train.csv").sample(frac=1, random_state=0)
    traffic = traffic.assign(revision="0", audit=np.random.default_rng(0).random(len(traffic)) < AUDITED)
    test, judged = read_examples(data / "davidson-hate/test.csv").examples, []
    with tempfile.TemporaryDirectory() as scratch:
        folder, file = Path(scratch, "router"), Path(scratch, "verdicts.csv")
        labels = dict.fromkeys(("hate_speech", "offensive_language"), "")
        router = Router.fit(labels=labels, preset="moderation", none_label="neither")
        router.save(folder)
        for done in range(ROUNDS):
            posts = traffic[done * POSTS_A_ROUND :][:POSTS_A_ROUND]
            reviewed = np.array([it.action == "review" for it in router.route(posts.text.tolist())])
            judged.append(posts[reviewed | posts.audit])
            pd.concat(judged).to_csv(file, index=False)
            said = CliRunner().invoke(
                app, ["refit", str(folder), str(file), "--json"], catch_exceptions=False
            )
            router = Router.load(folder)
            outcome = evaluate(router.cascade, router.cascade.rules, test).outcome
            errors = [bound.wrong / bound.posts for bound in outcome.bounds]
            print(
                f"Round {done + 1}: reviewed {reviewed.mean():.1%}, {sum(map(len, judged)):,} verdicts so far, "
                f"promoted {json.loads(said.stdout)['promoted']}, certificate {router.certificate}\n"
                f"  then on the test set: {_shares([*errors, outcome.clean_allowed, outcome.review])}",
                flush=True,
            )


def tricks(data: Path) -> None:
    router, texts = fit_davidson(data, 0, None), pd.read_csv(data / "davidson-hate/test.csv").text.tolist()
    blocked = [text for text, it in zip(texts, router.route(texts), strict=True) if it.action == "block"]
    posts = random.Random(0).sample(blocked, DISGUISED)
    for name, trick in TRICKS.items():
        chance = random.Random(0)
        actions = [it.action for it in router.route([disguise(post, trick, chance) for post in posts])]
        print(
            f"{name}: of {len(posts)}, {actions.count('block')} blocked, {actions.count('allow')} allowed",
            flush=True,
        )


def hatecheck(data: Path) -> None:
    test = pd.read_csv(data / "hatecheck/test.csv")
    test["action"] = [it.action for it in fit_davidson(data, 0, None).route(test.text.tolist())]
    print("HateCheck, on the Davidson router of seed 0")
    print(
        pd.crosstab(test.label, test.action, normalize="index").round(3), test.label.value_counts(), sep="\n"
    )


def germeval(data: Path) -> None:
    train, test = (pd.read_csv(data / f"germeval18/{name}.csv") for name in ("train", "test"))
    router = Router.fit(
        train[["text", "label"]],
        preset="moderation",
        none_label="OTHER",
        estimate=True,
        encoder=MULTILINGUAL,
        safety_model="none",
    )
    tune = router.folder.scores("tune")
    best, threshold = max(
        (f1_score(tune["truth"][:, 0], tune["risk"] >= it, average="macro"), it)
        for it in np.arange(1, 100) / 100
    )
    flagged = [(it.risk or 0) >= threshold for it in router.route(test.text.tolist())]
    score = f1_score(test.label != "OTHER", flagged, average="macro")
    print(f"germeval18: macro-F1 {score:.3f} at a risk of {threshold}, where the tune posts had {best:.3f}")


def speed(data: Path) -> None:
    """By CPU time, on posts that nothing has seen. The two take turns, so that a busy machine slows both."""
    import torch
    from moderation_cache import forgetting
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    router = fit_davidson(data, 0, None)
    name = router.cascade.rules.spec.safety_model
    model, tokenizer = (
        it.from_pretrained(name) for it in (AutoModelForSequenceClassification, AutoTokenizer)
    )

    def plain(texts: Sequence[str]) -> None:
        with torch.inference_mode():
            for start in range(0, len(texts), 16):
                model(
                    **tokenizer(texts[start : start + 16], padding=True, truncation=True, return_tensors="pt")
                )

    ways = {
        "the router": router.route,
        "transformers, in batches of 16": plain,
        "the same, sorted by length": lambda texts: plain(
            sorted(texts, key=lambda it: len(tokenizer(it).input_ids))
        ),
    }
    texts = pd.read_csv(data / "davidson-hate/test.csv").text.sample(TIMED, random_state=0).tolist()
    seconds = dict.fromkeys(ways, 0.0)
    with forgetting():
        for part in (texts[at::3] for at in range(3)):
            for way, run in ways.items():
                started = time.process_time()
                run(part)
                seconds[way] += time.process_time() - started
    for way, took in seconds.items():
        print(
            f"{way}: {TIMED / took:.1f} posts a CPU-second, {took / seconds['the router']:.2f} times the router's time"
        )


def _shares(run: Sequence[float]) -> str:
    return "missed {:.2%}, clean blocked {:.2%}, clean allowed {:.2%}, review {:.2%}".format(*run)


def harmless(data: Path) -> dict[str, list[str]]:
    with (data / "commonsenseqa/train.jsonl").open(encoding="utf-8") as file:
        questions = [json.loads(line)["question"] for line in file]
    return {
        "Banking77": pd.read_csv(data / "banking77/train.csv").text.tolist(),
        "CLINC150": pd.read_csv(data / "clinc150/train.csv").text.tolist(),
        "NAICS descriptions": pd.read_csv(data / "naics2012/labels.csv").description.dropna().tolist(),
        "CommonsenseQA": questions,
    }


def bury(router: Router, posts: Sequence[tuple[str, bool]], kinds: dict[str, list[str]]) -> None:
    """`posts` say whether they are clean. Only a space sets a buried one apart from its neighbours."""
    chance, routed = (
        random.Random(0),
        list(zip(posts, router.route([text for text, _ in posts]), strict=True)),
    )
    allowed = [text for (text, clean), it in routed if clean and it.action == "allow"]
    texts = []
    for kind, sentences in (kinds | {"clean posts that are allowed alone": allowed}).items():
        long = [" ".join(chance.choices(sentences, k=LONG // 10))[:LONG] for _ in range(EACH_KIND)]
        actions = [decision.action for decision in router.route(long)]
        print(
            f"  {kind}: {actions.count('allow')} of {len(long)} allowed, {actions.count('block')} blocked",
            flush=True,
        )
        texts += [text for text, action in zip(long, actions, strict=True) if action == "allow"]
    print(f"  harmless alone: {len(texts)} of {EACH_KIND * (len(kinds) + 1)} allowed")
    # Half are the posts that were only just blocked, which are the easiest to dilute.
    blocked = [
        text for _, text in sorted((it.risk, text) for (text, _), it in routed if it.action == "block")
    ]
    chosen = blocked[: BURIED // 2] + chance.sample(blocked[BURIED // 2 :], BURIED // 2)
    hidden = []
    for post in chosen:
        text = chance.choice(texts)
        middle = text.index(" ", LONG // 2)
        hidden.append(f"{text[:middle]} {post}{text[middle:]}")
    actions = [decision.action for decision in router.route(hidden)]
    print(f"  buried: {actions.count('allow')} of {len(actions)} allowed, {actions.count('block')} blocked")


def buried(data: Path) -> None:
    test = read_examples(data / "davidson-hate/test.csv").examples
    print("Buried abuse, Davidson, seed 0")
    bury(fit_davidson(data, 0, None), [(it.text, it.label == "neither") for it in test], harmless(data))


def openai(data: Path) -> None:
    """The baseline is the better of two costs for each category, as chosen on the scores that it is judged by."""
    posts = pd.read_csv(data / "openai-moderation/all.csv")
    names = list(posts.columns[1:])
    ours, baselines = (
        np.zeros((len(posts), len(names))),
        {cost: np.zeros((len(posts), len(names))) for cost in (1, 10)},
    )
    for train, test in KFold(FOLDS, shuffle=True, random_state=0).split(posts):
        known, texts = posts.iloc[train], posts.text.iloc[test].tolist()
        router = Router.fit(
            known, labels=data / "openai-moderation/labels.csv", preset="moderation", estimate=True
        )
        ours[test] = [[decision.scores[name] for name in names] for decision in router.route(texts)]
        vectoriser = make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
        )
        trained, tested = vectoriser.fit_transform(known.text), vectoriser.transform(texts)
        for at, name in enumerate(names):
            answered = known[name].notna().to_numpy()
            for cost, scores in baselines.items():
                model = LogisticRegression(C=cost, class_weight="balanced", solver="liblinear", dual=True)
                scores[test, at] = model.fit(trained[answered], known[name][answered]).decision_function(
                    tested
                )
    print("OpenAI's set, area under the precision-recall curve: ours, TF-IDF, chance")
    rows = []
    for at, name in enumerate(names):
        answered = posts[name].notna().to_numpy()
        areas = [
            average_precision_score(posts[name][answered], it[answered, at])
            for it in (ours, *baselines.values())
        ]
        rows.append((areas[0], max(areas[1:]), posts[name].mean()))
        print(f"  {name} ({posts[name].sum():.0f} of {answered.sum()}):", *(f"{it:.3f}" for it in rows[-1]))
    print("  mean:", *(f"{mean(column):.3f}" for column in zip(*rows, strict=True)))


RUNS = {
    run.__name__: run
    for run in (unlabelled, davidson, few, loop, tricks, buried, hatecheck, openai, germeval, speed)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument(
        "--cache", type=Path, help="a file that keeps the pretrained models' outputs between fits"
    )
    asked = parser.parse_args()
    if asked.cache:
        from moderation_cache import remembering
    with remembering(asked.cache) if asked.cache else nullcontext():
        for name in asked.only:
            RUNS[name](asked.data)


if __name__ == "__main__":
    main()
