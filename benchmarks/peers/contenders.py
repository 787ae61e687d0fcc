"""How each router is fitted, saved and loaded. A loaded one maps texts to (label, score, automated or None).

Imports stand inside the functions, since each runs in one environment only, and its start is timed.
"""

import heapq
import pickle
import shutil
from functools import partial

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_ENCODER = "Xenova/all-MiniLM-L6-v2"
BATCH = 64
SETFIT_STEPS = 150


def fit_ours(train, held, folder, preset="fast"):
    from triage_router import Router

    Router.fit([*train, *held], preset=preset, max_error=0.02).save(folder)


def load_ours(folder):
    from triage_router import Router

    router = Router.load(folder)
    return lambda texts: [
        (it.candidates[0].label, it.confidence, it.outcome == "decided") for it in router.route(texts)
    ]


def columns(pairs):
    return [text for text, _ in pairs], [label for _, label in pairs]


def keep(folder, model):
    (folder / "model.pickle").write_bytes(pickle.dumps(model))


def kept(folder):
    return pickle.loads((folder / "model.pickle").read_bytes())


def by_margin(classes, scores):
    """The lead of the best label over the second, which ranks answers better than the best score does."""
    scores_in_order = scores.copy()
    scores_in_order.sort(axis=1)
    margins = scores_in_order[:, -1] - scores_in_order[:, -2]
    return [(str(classes[at]), float(lead), None) for at, lead in zip(scores.argmax(1), margins, strict=True)]


def best_regression(encoder, train, held):
    from sklearn.linear_model import LogisticRegression

    (seen, labels), (unseen, truths) = (
        (encoder.encode(texts, batch_size=BATCH), names) for texts, names in map(columns, (train, held))
    )
    fits = (LogisticRegression(C=strength, max_iter=300).fit(seen, labels) for strength in (10, 30, 100))
    return max(fits, key=lambda model: model.score(unseen, truths))


def with_regression(encoder, model):
    return lambda texts: by_margin(
        model.classes_, model.decision_function(encoder.encode(texts, batch_size=BATCH))
    )


def fit_torch(train, held, folder):
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(ENCODER)
    encoder.save(str(folder / "encoder"), create_model_card=False)
    keep(folder, best_regression(encoder, train, held))


def load_torch(folder):
    from sentence_transformers import SentenceTransformer

    return with_regression(SentenceTransformer(str(folder / "encoder")), kept(folder))


class OnnxEncoder:
    """ONNX Runtime with no torch. sentence-transformers' own ONNX back end conflicts with its transformers."""

    def __init__(self, folder):
        from onnxruntime import InferenceSession
        from tokenizers import Tokenizer

        self._session = InferenceSession(str(folder / "int8.onnx"))
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(256)

    def encode(self, texts, batch_size):
        import numpy as np

        rows = [each.ids for each in self._tokenizer.encode_batch(texts)]
        order, sums = np.argsort([len(row) for row in rows]), []
        for start in range(0, len(rows), batch_size):
            batch = [rows[at] for at in order[start : start + batch_size]]
            ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
            mask = np.sign(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            sums.append(np.einsum("btd,bt->bd", self._session.run(None, feed)[0], mask.astype("f")))
        vectors = np.vstack(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def fit_onnx(train, held, folder):
    """Fused, and then dynamic int8, as ONNX Runtime's manual recommends for transformers on a CPU."""
    from huggingface_hub import hf_hub_download
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    shutil.copy(hf_hub_download(ONNX_ENCODER, "tokenizer.json"), folder)
    source = shutil.copy(hf_hub_download(ONNX_ENCODER, "onnx/model.onnx"), folder)
    optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(source)
    types = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(source, folder / "int8.onnx", per_channel=True, reduce_range=True, extra_options=types)
    keep(folder, best_regression(OnnxEncoder(folder), train, held))


def load_onnx(folder):
    return with_regression(OnnxEncoder(folder), kept(folder))


def fit_tfidf(train, held, folder):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    model = make_pipeline(features, LinearSVC(C=0.5, dual=True)).fit(*columns(train))
    # Otherwise every call copies the weights.
    model[-1].coef_ = model[-1].coef_.copy(order="F")
    keep(folder, model)


def load_tfidf(folder):
    model = kept(folder)
    return lambda texts: by_margin(model.classes_, model.decision_function(texts))


def fit_setfit(train, held, folder):
    """Its default pairs every example with every other, which takes weeks on a CPU. Its manual caps the steps."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(ENCODER)
    texts, labels = columns(train)
    long = sum(map(len, texts)) > 300 * len(texts)
    settings = TrainingArguments(
        output_dir=str(folder / "training"),
        num_iterations=1,
        max_steps=SETFIT_STEPS // 5 if long else SETFIT_STEPS,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    examples = Dataset.from_dict({"text": texts, "label": labels})
    Trainer(model=model, args=settings, train_dataset=examples).train_embeddings(texts, labels)
    model.model_head = best_regression(model.model_body, train, held)
    model.model_body.save(str(folder / "encoder"), create_model_card=False)
    keep(folder, model.model_head)


def load_setfit(folder):
    from sentence_transformers import SentenceTransformer
    from setfit import SetFitModel

    model = SetFitModel(SentenceTransformer(str(folder / "encoder")), kept(folder))
    return lambda texts: by_margin(
        model.model_head.classes_, model.predict_proba(texts, batch_size=BATCH, as_numpy=True)
    )


def semantic_router(routes=(), index=None):
    """The sum over the five nearest, which did best on Banking77 of four settings that were tried."""
    from semantic_router import IndexedRouter
    from semantic_router.encoders.local import LocalEncoder

    encoder = LocalEncoder(name=ENCODER, batch_size=BATCH)
    return IndexedRouter(encoder, routes, index=index, top_k=5, aggregation="sum")


def fit_semantic(train, held, folder):
    from semantic_router import Route

    utterances = {}
    for text, label in train:
        utterances.setdefault(label, []).append(text)
    # Its local index has no file format, and embedding every example again would be an unfair start.
    keep(
        folder, semantic_router([Route(name=name, utterances=own) for name, own in utterances.items()]).index
    )


def load_semantic(folder):
    from semantic_router.routers.base import run

    router = semantic_router(index=kept(folder))

    def route(texts):
        # The batched call behind its own evaluate(), which is faster than one call a message.
        scored = run(router._scores_many(texts))
        leads = [heapq.nlargest(2, own.values()) for own in scored]
        return [(max(own, key=own.get), a - b, None) for own, (a, b) in zip(scored, leads, strict=True)]

    return route


CONTENDERS = {
    "triage-router, fast": (fit_ours, load_ours),
    "triage-router, fastest": (partial(fit_ours, preset="fastest"), load_ours),
    "sentence-transformers + LR": (fit_torch, load_torch),
    "the same on int8 ONNX": (fit_onnx, load_onnx),
    "SetFit": (fit_setfit, load_setfit),
    "semantic-router": (fit_semantic, load_semantic),
    "TF-IDF + linear SVM": (fit_tfidf, load_tfidf),
}
OURS, PRUNED, REFERENCE = list(CONTENDERS)[:3]
