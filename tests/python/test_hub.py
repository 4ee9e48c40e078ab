"""Downloads from a stand-in for the Hub, which runs in this process."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import plait

COMMIT = "c" * 40
FILES = {
    "config.json": "{}",
    "tokenizer.json": "tokenizer",
    "model.safetensors.index.json": json.dumps({"weight_map": {"w": "model-1.safetensors"}}),
    "model-1.safetensors": "shard",
    "consolidated.safetensors": "the same weights again",
    "pytorch_model.bin": "and again",
    "onnx/config.json": "another format's",
}


def digest(name):
    return hashlib.sha1(FILES[name].encode()).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    """Has one private model, owner/name."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        name = path.partition(f"/resolve/{COMMIT}/")[2]
        if "/owner/name" not in path or self.headers["Authorization"] != "Bearer test-token":
            self.reply(404, "", {"X-Error-Code": "RepoNotFound"})
        elif name:
            self.reply(200, FILES[name], {"X-Repo-Commit": COMMIT, "ETag": digest(name)})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(text), "oid": digest(name)}
                for name, text in FILES.items()
            ]
            self.reply(200, json.dumps(tree))
        elif path.endswith(("/name", "/main", COMMIT)):
            siblings = [{"rfilename": name} for name in FILES]
            self.reply(200, json.dumps({"id": "owner/name", "sha": COMMIT, "siblings": siblings}))
        else:
            self.reply(404, "", {"X-Error-Code": "RevisionNotFound"})

    do_HEAD = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())


@pytest.fixture
def download(tmp_path):
    """Returns the line that `python -m plait download` prints."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING")) and not name.lower().endswith("_proxy")
    }
    settings = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_TOKEN": "test-token",
        "PYTHONPATH": str(Path(plait.__file__).parents[1]),
    }

    def download(*arguments, **variables):
        command = [sys.executable, "-m", "plait", "download", *arguments]
        environment = inherited | settings | variables
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == (2 if result.stdout.startswith("refused") else 0), result.stderr
        (line,) = result.stdout.splitlines()
        return line

    yield download
    server.shutdown()
    server.server_close()


def test_fetches_only_what_training_needs_and_then_works_offline(download):
    folder = download("owner/name", "--files", "tokenizer.json", "vocab.txt")
    assert sorted(os.listdir(folder)) == ["config.json", "tokenizer.json"]
    assert "no safetensors" in download("owner/name", "--weights", HF_HUB_OFFLINE="1")

    assert download("owner/name", "--weights") == folder
    assert set(os.listdir(folder)) == {
        "config.json",
        "tokenizer.json",
        "model.safetensors.index.json",
        "model-1.safetensors",
    }
    assert download("owner/name", "--weights", HF_HUB_OFFLINE="1") == folder


def test_fetches_old_weights_only_where_there_are_no_safetensors(download, monkeypatch):
    monkeypatch.delitem(FILES, "model.safetensors.index.json")
    folder = download("owner/name", "--weights")
    assert sorted(os.listdir(folder)) == ["config.json", "pytorch_model.bin"]


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["owner/mistyped"], {}, "not a folder here, nor a model on the Hub"),
        (["owner/name"], {"HF_TOKEN": ""}, "HF_TOKEN"),
        (["owner/name", "--revision=v9"], {}, "no revision v9"),
        (["owner/name"], {"HF_HUB_OFFLINE": "1"}, "nor in the Hub's cache"),
        (["two words"], {}, "nor a valid name"),
    ],
)
def test_says_why_a_model_is_out_of_reach(download, arguments, variables, cause):
    assert cause in download(*arguments, **variables)
