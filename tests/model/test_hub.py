"""Loading from the Hub, which a server of the test's own stands in for."""

import hashlib
import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
import torch

from tests.model.support import TOKENIZER, stock_model
from tests.support import run

pytestmark = pytest.mark.slow

COMMIT = "1" * 40
PROGRAM = """
import threading
from pretrain.model.hf_io import load_model
from pretrain.tokenization.saved import load_tokenizer
from pretrain.model.version import ModelVersion

name = "team/open@refs/pr/1"
print(load_model(name).config.hidden_size, len(load_tokenizer(name)), end=" ")
print(ModelVersion(name).fingerprint)
for thread in threading.enumerate():
    if "conversion" in thread.name:
        thread.join()
try:
    load_model("team/gated")
except ValueError as error:
    print(error)
"""


def hub(folder, asked):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            asked.append(self.path)
            file, status, error, body = folder / self.path.rpartition("/")[2], 200, "", b""
            if "/gated/" in self.path:
                status, error = 401, "GatedRepo"
            elif "refs%2Fpr%2F1" not in self.path and COMMIT not in self.path:
                status, error = 404, "RevisionNotFound"
            elif "/revision/" in self.path:
                body = json.dumps({"id": "team/open", "sha": COMMIT}).encode()
            elif "/tree/" in self.path:
                body = b"[]"
            elif file.is_file():
                body = file.read_bytes()
            else:
                status, error = 404, "EntryNotFound"
            self.send_response(status)
            self.send_header("X-Error-Code", error)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD = answer

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def test_a_revision_loads_without_a_conversion_and_a_gated_model_says_how_to_get_it(tmp_path):
    hf_model, folder, asked = stock_model(), tmp_path / "model", []
    hf_model.config.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    torch.save(hf_model.state_dict(), folder / "pytorch_model.bin")
    with hub(folder, asked) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        env |= {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "NO_PROXY": "127.0.0.1"}
        out = run(sys.executable, "-c", PROGRAM, cwd=tmp_path, env=env).out
        server.shutdown()
    assert out.startswith("32 200 ")
    assert "https://huggingface.co/team/gated" in out and "hf auth login" in out
    assert "/api/models/team/open" not in asked  # with which a conversion begins
