"""The scikit-learn estimator, and a user's own classifier, embeddings and policy."""

import json
import pickle
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas
import pytest
from learning_fixtures import run
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from triage_router import ModelError, PolicyError, Router, TriageClassifier
from triage_router.shortlist.encoder import external, pruning
from triage_router.shortlist.encoder.export import prepare_encoder

PARCEL = "Where is my parcel? The tracking shows nothing."


def hashed(texts):
    return (
        HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), n_features=256).transform(texts).toarray()
    )


def test_the_estimator_works_in_cross_validation_and_a_grid_search(few):
    texts, labels = zip(*few, strict=True)
    assert cross_val_score(TriageClassifier(), list(texts), labels, cv=2).mean() > 0.8
    search = GridSearchCV(
        TriageClassifier(estimate=True), {"max_error": [0.1, 0.2]}, cv=2, scoring="neg_log_loss"
    )
    search.fit(pandas.DataFrame({"text": texts}), np.unique(labels, return_inverse=True)[1] * 10)
    fitted = pickle.loads(pickle.dumps(search.best_estimator_))
    chances = fitted.predict_proba([PARCEL, "bees pollinate clover", ""])
    assert np.allclose(chances.sum(axis=1), 1) and np.allclose(chances[2], 1 / 3)
    assert fitted.predict([PARCEL]).tolist() == [20]
    assert fitted.set_params(abstain=-1).predict([PARCEL, ""]).tolist() == [20, -1]
    assert not hasattr(clone(fitted), "router_")


@pytest.mark.parametrize(
    ("estimator", "reads"),
    [
        (make_pipeline(TfidfVectorizer(ngram_range=(1, 2), stop_words=["the"]), LinearSVC(C=0.5)), "text"),
        (RandomForestClassifier(20), "embedding"),
    ],
)
def test_a_scikit_learn_classifier_is_a_tier_and_is_stored_with_no_pickle(few, tmp_path, estimator, reads):
    policy = {"max_error": "10%", "tiers": [{"name": "own", "kind": "sklearn", "estimator": estimator}]}
    router = Router.fit(few, policy=policy, estimate=True)
    router.save(tmp_path)
    assert f"reads: {reads}" in (tmp_path / "policy.yaml").read_text()
    (stored,) = tmp_path.rglob("*.skops")
    assert {name.rpartition(".")[2] for name in zipfile.ZipFile(stored).namelist()} <= {"json", "npy", "npz"}
    decision = Router.load(tmp_path).route(PARCEL)
    assert (decision.trace[0].answer, decision.confidence) == (
        "order_tracking",
        router.route(PARCEL).confidence,
    )
    run("labels", "rename", tmp_path, "order_tracking", "parcels")
    assert Router.load(tmp_path).route(PARCEL).trace[0].answer == "parcels"
    assert Router.fit(few, policy=tmp_path / "policy.yaml").labels


@pytest.mark.parametrize(
    "name", ["subprocess.Popen", "sklearn.clone", "sklearn.datasets._base.Path", "sklearn.Nothing"]
)
def test_a_policy_makes_no_object_but_scikit_learns(few, name):
    with pytest.raises(PolicyError, match="TRIAGE_TRUSTED_TYPES"):
        Router.fit(few, policy={"tiers": [{"name": "own", "kind": "sklearn", "estimator": {"class": name}}]})


def test_a_mistake_in_a_dict_is_named(few):
    with pytest.raises(PolicyError, match="max_error"):
        Router.fit(few, policy={"max_eror": 0.1, "tiers": [{"name": "small", "kind": "head"}]})


def test_a_function_gives_the_embeddings_and_is_needed_again_to_load(few, tmp_path, monkeypatch):
    router = Router.fit(few, preset="fast", encoder=hashed, estimate=True)
    router.save(tmp_path)
    pickled = pickle.dumps(router)
    monkeypatch.setattr(external, "_FUNCTIONS", {})
    with pytest.raises(ModelError, match="encoder=hashed"):
        Router.load(tmp_path)
    with pytest.raises(ModelError, match="does not give the vectors"):
        Router.load(tmp_path, encoder=lambda texts: hashed(texts)[:, ::-1])
    for other in (pickle.loads(pickled), Router.load(tmp_path, encoder=hashed)):
        assert other.route(PARCEL).candidates[0].label == "order_tracking"


def test_an_endpoint_gives_the_embeddings_and_its_failure_goes_to_review(few, monkeypatch):
    keys, status = set(), [200]

    class Embeddings(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            keys.add((self.path, asked["model"], self.headers["Authorization"]))
            data = [{"index": at, "embedding": it} for at, it in enumerate(hashed(asked["input"]).tolist())]
            self.send_response(status[0])
            self.end_headers()
            self.wfile.write(json.dumps({"data": data[::-1]}).encode())

    monkeypatch.setenv("TRIAGE_EMBEDDING_API_KEY", "k")
    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        router = Router.fit(
            few, preset="fast", encoder=f"http://127.0.0.1:{server.server_port}/v1#m", estimate=True
        )
        assert router.route(PARCEL).candidates[0].label == "order_tracking"
        status[0] = 401
        failed = router.route(PARCEL)
        server.shutdown()
    assert (failed.outcome, failed.reason, "401" in failed.detail) == ("review", "tier_unavailable", True)
    assert keys == {("/v1/embeddings", "m", "Bearer k")}


def test_a_pruned_encoder_is_smaller_and_alike_in_any_batch(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "FEWEST_EXAMPLES", 100)
    monkeypatch.setattr(pruning, "_TOKENS", 3000)
    monkeypatch.setattr(pruning, "LEAST_AGREEMENT", 0.8)
    short = [pair for pair in pairs if len(pair[0]) < 70][:400]
    Router.fit(short, preset="fastest", estimate=True).save(tmp_path)
    router, whole = Router.load(tmp_path), prepare_encoder("sentence-transformers/all-MiniLM-L6-v2")
    pruned, texts = router.cascade.shortlist.encoder, [text for text, _ in short[:50]]
    sizes = [(it._folder / "model.onnx").stat().st_size for it in (pruned, whole)]
    assert sizes[1] - sizes[0] > 5e6
    assert np.array_equal(pruned.encode(texts).vectors[7], pruned.encode(texts[7:8]).vectors[0])
    assert router.route(PARCEL).candidates[0].label == "order_tracking"
