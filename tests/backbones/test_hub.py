"""Backbones from Hugging Face, against a hub of our own on the loopback address."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from huggingface_hub import constants, hf_hub_download

import bdkeras
from bdkeras.backbones import registry
from bdkeras.backbones.base import IMAGENET_MEAN
from bdkeras.backbones.pretrained import find_weights
from tiny_dinov2 import MEAN, SIZE, shard, write_tiny_dinov2

REPOSITORY, NAME = "someone/tiny", "hf://someone/tiny"
OLD, NEW = "a" * 40, "b" * 40
CONFIG, PREPROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        revision, file = map(unquote, self.path.split("/")[-2:])
        hub.asked.append(file)
        commit = hub.refs.get(revision, revision)
        path = hub.folder / commit / file
        content = path.read_bytes() if path.exists() else b""
        self.send_response(hub.failures.get(file, 200 if content else 404))
        if content:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
        elif not hub.is_mirror and file not in hub.failures:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("X-Error-Code", "EntryNotFound" if path.parent.exists() else "RevisionNotFound")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves each folder in `folder` as a commit of any repository. A mirror's 404 has none of the hub's headers."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.refs, self.failures, self.asked, self.is_mirror = folder, {}, {}, [], False

    def publish(self, commit, **changes):
        (self.folder / commit).mkdir(parents=True)
        self.refs["main"] = commit
        return write_tiny_dinov2(self.folder / commit, **changes)

    def go_down(self):
        self.failures = dict.fromkeys((CONFIG, PREPROCESSOR, WEIGHTS), 403)
        self.asked.clear()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub(tmp_path / "hub") as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        # Older versions of the client keep a copy, and would ask the real hub.
        monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)  # Between retries.
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def stock_the_cache(*files, repository=REPOSITORY):
    for file in files:
        hf_hub_download(repository, file)


def digest(name):
    return find_weights(str(name), SIZE).digest


def test_a_normalisation_that_the_cache_lacks_is_fetched(hub):
    hub.publish(OLD)
    stock_the_cache(CONFIG, WEIGHTS)
    assert list(find_weights(NAME, SIZE).mean) == MEAN


@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_failed_request_for_the_normalisation_is_an_error_and_is_made_again(hub, status):
    hub.publish(OLD)
    hub.failures[PREPROCESSOR] = status
    with pytest.raises(bdkeras.Error, match=rf"preprocessor_config\.json of someone/tiny.*HTTP {status}"):
        find_weights(NAME, SIZE)
    hub.failures.clear()
    assert list(find_weights(NAME, SIZE).mean) == MEAN


def test_offline_a_normalisation_that_the_cache_lacks_is_an_error(hub, monkeypatch):
    hub.publish(OLD)
    stock_the_cache(CONFIG, WEIGHTS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(bdkeras.Error, match=r"preprocessor_config\.json of someone/tiny"):
        find_weights(NAME, SIZE)


@pytest.mark.parametrize("is_mirror", [False, True], ids=["hub", "mirror"])
def test_a_404_means_imagenet_s_normalisation_and_is_remembered(hub, is_mirror, capsys):
    (hub.publish(OLD) / PREPROCESSOR).unlink()
    hub.is_mirror = is_mirror
    assert find_weights(NAME, SIZE).mean == IMAGENET_MEAN
    assert "gets ImageNet's" in " ".join(capsys.readouterr().err.split())
    hub.go_down()
    assert find_weights(NAME, SIZE).mean == IMAGENET_MEAN and not hub.asked


def test_the_404_of_a_mirror_that_lacks_the_whole_model_says_nothing_of_the_file(hub):
    folder = hub.publish(OLD)
    stock_the_cache(CONFIG, WEIGHTS)
    folder.rename(hub.folder / "elsewhere")
    hub.is_mirror = True
    with pytest.raises(bdkeras.Error, match=r"preprocessor_config\.json.*HTTP 404"):
        find_weights(NAME, SIZE)


def test_a_timm_model_needs_no_word_on_that_file(hub):
    (hub.publish(OLD) / CONFIG).write_text(json.dumps(registry.shipped_families()["timm_resnet"].example_config))
    stock_the_cache(CONFIG, WEIGHTS)
    hub.go_down()
    assert find_weights(NAME, SIZE).mean == (0.5, 0.5, 0.5) and not hub.asked


@pytest.mark.parametrize("revision", [OLD, "v1", "refs/pr/1"])
def test_a_revision_is_fetched_once_and_has_the_digest_of_its_files(hub, revision):
    old, new = hub.publish(OLD), hub.publish(NEW, patch=8)
    hub.refs |= {"v1": OLD, "refs/pr/1": OLD}
    assert digest(f"{NAME}@{revision}") == digest(old) != digest(new) == digest(NAME)
    hub.go_down()
    assert digest(f"{NAME}@{revision}") == digest(old) and not hub.asked


def test_what_the_hub_lacks_is_named(hub):
    (hub.publish(OLD) / WEIGHTS).unlink()
    with pytest.raises(bdkeras.Error, match="no branch, tag or commit 'v2'"):
        find_weights(f"{NAME}@v2", SIZE)
    with pytest.raises(bdkeras.UsageError, match="MODEL@REVISION"):
        find_weights(f"{NAME}@", SIZE)
    with pytest.raises(bdkeras.Error, match=r"neither model\.safetensors nor"):
        find_weights(NAME, SIZE)


@pytest.mark.parametrize("is_mirror", [False, True], ids=["hub", "mirror"])
def test_shards_are_fetched_once(hub, is_mirror):
    folder = shard(hub.publish(OLD))
    hub.is_mirror = is_mirror
    assert digest(NAME) == digest(folder)
    hub.go_down()
    assert digest(NAME) == digest(folder) and not hub.asked
    (find_weights(NAME, SIZE).path / "model-00002-of-00002.safetensors").unlink()
    assert digest(NAME) == digest(folder)


def test_shards_too_large_to_export_are_not_fetched(hub):
    index = shard(hub.publish(OLD)) / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"metadata": {"total_size": 27 * 10**9}}))
    with pytest.raises(bdkeras.UsageError, match=r"27\.0 GB"):
        find_weights(NAME, SIZE)
    assert not [file for file in hub.asked if "-of-" in file]


@pytest.mark.parametrize("alias", ["dinov2-small", "dinov2-base", "dinov2-large"])
def test_a_default_backbone_stays_as_it_is_when_its_repository_changes(hub, alias):
    pinned = hub.publish(re.fullmatch(rf"hf://facebook/{alias}@([0-9a-f]{{40}})", registry.aliases()[alias])[1])
    hub.publish(NEW, patch=8)
    stock_the_cache(CONFIG, PREPROCESSOR, WEIGHTS, repository=f"facebook/{alias}")
    assert digest(alias) == digest(pinned)


@pytest.mark.parametrize("is_pinned", [True, False], ids=["the same commit", "another commit"])
def test_a_cached_main_branch_serves_a_default_backbone_with_no_network(hub, is_pinned, capsys):
    folder = hub.publish(registry.aliases()["dinov2-small"].partition("@")[2] if is_pinned else NEW)
    stock_the_cache(CONFIG, PREPROCESSOR, WEIGHTS, repository="facebook/dinov2-small")
    hub.go_down()
    assert digest("dinov2-small") == digest(folder)
    assert ("Warning" in capsys.readouterr().err, bool(hub.asked)) == (not is_pinned, not is_pinned)
    with pytest.raises(bdkeras.Error, match="Could not download"):
        find_weights(f"hf://facebook/dinov2-small@{OLD}", SIZE)
