"""Tables in and out, pickles, and Ray."""

import asyncio
import copy
import pickle
import shutil
from datetime import date

import pandas
import polars
import pyarrow
import pytest
from learning_fixtures import run
from pyarrow import parquet

from triage_router import InputError, Message, Router

ROWS = {
    "Subject": ["Parcel", None, None],
    "Body": ["Where is my order?", "I cannot log in", None],
    "label": [1, 2, 3],
}


def gist(decisions):
    return [(it.outcome, it.label, round(it.confidence, 4)) for it in decisions]


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pyarrow.table, pyarrow.record_batch])
def test_a_table_comes_back_as_its_own_kind_with_the_decisions_added(router, make):
    frame = make(ROWS)
    routed = router.route(frame, text_columns=["Subject", "Body"])
    found = pyarrow.table(routed).to_pydict()
    expected = router.route([Message("Where is my order?", subject="Parcel"), "I cannot log in", ""])
    assert type(routed) is type(frame) and found["label"] == ROWS["label"] and len(frame.columns) == 3
    assert list(zip(found["outcome"], found["triage_label"], found["confidence"], strict=True)) == gist(
        expected
    )
    assert pyarrow.table(router.route(frame[2:])).schema.types == pyarrow.table(routed).schema.types
    assert len(router.route(frame[:0])) == 0
    assert gist(router.route(frame["Body"]))[1:] == gist(expected)[1:]


def test_pandas_keeps_its_index_and_a_table_with_no_text_is_explained(router):
    frame = pandas.DataFrame({"text": ["Where is my order?", "I cannot log in"]}, index=["b", "b"])
    assert router.route(frame).suggestion.to_list() == ["order_tracking", "login_trouble"]
    with pytest.raises(InputError, match="Its columns are"):
        router.route(pandas.DataFrame({"a": [1], "b": [2]}))
    with pytest.raises(InputError, match="collect"):
        router.route(polars.LazyFrame(ROWS))


def test_an_arrow_table_is_fitted_on(few):
    table = pyarrow.table(dict(zip(("text", "label"), zip(*few, strict=True), strict=True)))
    assert set(Router.fit(table, preset="fast").labels) == {label for _, label in few}


@pytest.mark.parametrize("rows", [0, 5000])
def test_parquet_streams_through_route_with_its_types(fitted, tmp_path, rows):
    columns = {
        "n": range(rows),
        "day": [date(2026, 1, 2)] * rows,
        "text": (["Where is my order?"] + [None] * rows)[:rows],
    }
    table = pyarrow.table(columns, pyarrow.schema({"n": "int32", "day": "date32", "text": "string"}))
    parquet.write_table(table, file := tmp_path / "in.parquet")
    run("route", fitted, file, "--out", file)
    routed = parquet.read_table(file)
    assert routed.select(table.column_names).equals(table)
    assert routed["suggestion"].to_pylist()[:1] == ["order_tracking"][:rows]
    assert parquet.ParquetFile(file).num_row_groups == 1 + rows // 4096


def test_csv_becomes_parquet_and_a_strange_name_is_refused(fitted, tmp_path):
    (file := tmp_path / "in.csv").write_text("id,text\n007,Where is my order?\n")
    run("route", fitted, file, "--out", tmp_path / "out.parquet")
    assert parquet.read_table(tmp_path / "out.parquet", columns=["id", "unread"]).to_pylist() == [
        {"id": "007", "unread": 0}
    ]
    with pytest.raises(InputError, match="ends in"):
        run("route", fitted, file, "--out", tmp_path / "out.doc")


def test_a_router_pickles_without_its_folder_copies_and_routes_from_a_coroutine(folder, texts):
    router = Router.load(folder)
    expected, pickled = gist(router.route(texts)), pickle.dumps(router)
    shutil.rmtree(folder)
    for other in (pickle.loads(pickled), copy.copy(router), copy.deepcopy(router)):
        assert other is not router and other.certificate == router.certificate
        assert gist(asyncio.run(other.aroute(texts))) == expected


def test_a_trace_counts_the_encoders_time(router, monkeypatch):
    import time

    encoder = router.cascade.shortlist.encoder
    monkeypatch.setattr(encoder, "encode", lambda *it: time.sleep(0.05) or type(encoder).encode(encoder, *it))
    assert router.route("bees pollinate clover").trace[0].ms >= 50


def test_the_ray_example_routes_a_data_set_on_a_local_cluster(fitted, router, texts, tmp_path):
    import bulk

    bulk.write_rows(texts, 3 * len(texts), tmp_path / "in")
    bulk.local_cluster()
    try:
        bulk.routed_on_ray(fitted, tmp_path / "in", tmp_path / "out", 1)
    finally:
        bulk.ray.shutdown()
    routed = parquet.read_table(tmp_path / "out").sort_by("id")
    assert routed["label"].to_pylist() == [it.label for it in router.route(texts)] * 3
