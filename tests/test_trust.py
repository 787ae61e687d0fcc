"""Someone else's router folder."""

import json

import pytest
from learning_fixtures import run
from service_rig import on_server, with_tier

from triage_router import FolderError, PolicyError, Router
from triage_router.store.folder import RouterFolder


def version_of(folder):
    return RouterFolder.open(folder).version_path


@pytest.mark.parametrize("version", ["../../elsewhere", "/tmp", "v00000000000"])
def test_a_manifest_cannot_name_another_place(folder, version):
    file = version_of(folder) / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": version}))
    with pytest.raises(FolderError, match="names another version"):
        Router.load(folder)


def test_a_link_out_of_the_folder_is_neither_copied_unasked_nor_written_through(folder, tmp_path):
    (private := tmp_path / "private").mkdir()
    (private / "key").write_text("a secret\n")
    version = version_of(folder)
    (version / "manifest.json").rename(private / "manifest.json")
    manifest = (private / "manifest.json").read_text()
    (folder / "evidence/uses.txt").unlink()
    for link, target in (
        ("notes", "key"),
        ("more", "."),
        ("manifest.json", "manifest.json"),
        ("../../evidence/uses.txt", "key"),
    ):
        (version / link).symlink_to(private / target)

    def copied(path):
        return any(
            b"a secret" in it.read_bytes() for it in path.rglob("*") if it.is_file() and not it.is_symlink()
        )

    Router.load(folder).save(tmp_path / "copy")
    assert not copied(tmp_path / "copy")
    assert Router.load(tmp_path / "copy").route("Where is my parcel?").candidates
    Router.load(folder).save(tmp_path / "asked", follow_links=True)
    assert copied(tmp_path / "asked")
    run("labels", "rename", folder, "login_trouble", "access")
    run("policy", folder, "--write")
    assert not copied(folder)
    assert [(private / it).read_text() for it in ("key", "manifest.json")] == ["a secret\n", manifest]


@pytest.mark.parametrize(
    ("server", "name"),
    [
        ({"key_variable": "CLOUD_SECRET"}, "CLOUD_SECRET"),
        ({"header_variables": {"X-Key": "CLOUD_SECRET"}}, "CLOUD_SECRET"),
        ({"key_variable": "TRIAGE_API_KEY"}, "TRIAGE_API_KEY"),
    ],
)
def test_a_foreign_variable_is_named_at_loading_and_can_be_forbidden(
    fitted, tmp_path, caplog, monkeypatch, server, name
):
    folder = with_tier(fitted, tmp_path / "router", **on_server("http://127.0.0.1:1", **server))
    Router.load(folder)
    assert f"{name} to http://127.0.0.1:1" in caplog.text
    monkeypatch.setenv("TRIAGE_ALLOWED_VARIABLES", "none")
    with pytest.raises(PolicyError, match=name):
        Router.load(folder)
    monkeypatch.setenv("TRIAGE_ALLOWED_VARIABLES", f"OTHER, {name}")
    caplog.clear()
    Router.load(folder)
    assert not caplog.text
