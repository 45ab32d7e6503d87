import asyncio
import json
import math
import os
import shutil
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from cluster.session import ray_session
from jobs import evaluate
from solver import UserError
from solver.chat import Chat
from solver.endpoint import Endpoint
from solver.errors import ProblemError
from solver.model import Message, Prompt, Request
from solver.specs import Checkpoint, Runtime
from tests import runs, tiny

PROMPT = Prompt((Message("user", "Hi"),), "Score: ")


class Stub(BaseHTTPRequestHandler):
    """Works through `server.troubles` before it answers properly."""

    def do_GET(self):
        self.reply(200, {"data": self.server.models})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies.append(body)
            server.last_headers = str(self.headers)
            trouble = server.troubles.pop(0) if server.troubles else None
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        time.sleep(2 if trouble == "slow" else 0.02)
        with server.lock:
            server.open -= 1
        if isinstance(trouble, int):
            return self.reply(trouble, {"error": f"no, {self.headers['Authorization']}"})
        text = "3" if "logprobs" in body else server.text(body)
        choice = {"text": text, "finish_reason": "stop", "logprobs": server.logprobs}
        usage = {"prompt_tokens": 1, "completion_tokens": server.tokens}
        usage["prompt_tokens_details"] = None
        return self.reply(200, {"choices": [choice], "usage": usage})

    def reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "10")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def stub(tiny_folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as server:
        server.models = [{"id": tiny_folder}, {"id": "tuned", "parent": tiny_folder}]
        server.troubles, server.bodies, server.logprobs, server.tokens = [], [], None, 1
        server.lock, server.open, server.most_open = threading.Lock(), 0, 0
        server.text = lambda body: "STEP: 3 + 4 = 7 FINAL_ANSWER: 7"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(stub, tiny_folder):
    def ask(question, adapter=None):
        async def call():
            endpoint = Endpoint(Checkpoint(tiny_folder, endpoint=stub.url), Runtime())
            return await question(await endpoint.model(Chat(tiny.tokenizer()), adapter))

        return asyncio.run(call())

    return ask


def test_a_run_outlasts_a_troubled_server_and_keeps_the_key_secret(stub, tiny_folder, tmp_path):
    stub.troubles = [429, 500, "slow", 503, 400]
    data = runs.write_problems(tmp_path / "problems.jsonl", [f"q{n}" for n in range(10)])
    command = ["evaluate", "--model", tiny_folder, "--data", data, "--out", tmp_path / "run"]
    command += ["--endpoint", f"{stub.url}/v1", "--decomposer-adapter", "tuned", "--seed", "0,1"]
    command += ["--set", "temperature=1", "--set", "endpoint_timeout=1"]
    command += ["--set", "endpoint_concurrency=3", "--evaluator", "model"]
    log = runs.dualtrack(*command, status=1, env=runs.environment(DUALTRACK_API_KEY="hunter2"))
    results = runs.read(tmp_path / "run")
    assert (results["correct"].sum(), len(results)) == (19, 20)
    assert "Bearer ***" in results["error"].dropna().item()
    assert "hunter2" not in log + (tmp_path / "run" / "run.json").read_text()
    assert {body["model"] for body in stub.bodies} == {"tuned", tiny_folder}
    assert stub.most_open <= 4  # the server still counts the request that timed out
    assert set(runs.read(tmp_path / "run", "calls")["expected_score"].dropna()) == {3}


def test_scores_come_from_the_log_probabilities(stub, ask):
    likely = {"3": math.log(0.3), " 1": math.log(0.1), "x": math.log(0.6)}
    stub.logprobs = {"top_logprobs": [likely]}
    choice = ask(lambda model: model.choose(PROMPT, ("1", "2", "3")))
    assert choice.probabilities == pytest.approx((0.25, 0, 0.75))
    with pytest.raises(ProblemError, match="not a score"):
        ask(lambda model: model.choose(PROMPT, ("4", "5")))


def test_confidence_needs_the_servers_log_probabilities(stub, ask):
    request = Request(PROMPT, 5, logprobs=True)
    assert ask(lambda model: model.generate(request)).logprobs == ()
    stub.tokens = 2
    with pytest.raises(UserError, match="try --evaluator model"):
        ask(lambda model: model.generate(request))
    stub.logprobs = {"token_logprobs": [-0.5]}
    assert ask(lambda model: model.generate(request)).logprobs == (-0.5,)


def test_a_stop_inside_the_thinking_does_not_end_the_step(stub, ask):
    stub.text = lambda body: "<think>" if "stop" in body else "<think>\n</think>\nSTEP: 1\nmore"
    reply = ask(lambda model: model.generate(Request(PROMPT, 50, ("\n",))))
    assert reply.text.endswith("STEP: 1")


def test_sglang_gets_its_own_spelling_of_an_adapter(stub, ask, tiny_folder):
    stub.models[0]["owned_by"] = "sglang"
    ask(lambda model: model.generate(Request(PROMPT, 5)), "tuned")
    assert stub.bodies[-1]["model"] == f"{tiny_folder}:tuned"


def test_an_unknown_adapter_or_another_model_is_refused(stub, ask):
    with pytest.raises(UserError, match="no adapter 'other'"):
        ask(None, "other")
    stub.models = [{"id": "llama"}]
    with pytest.raises(UserError, match="does not tokenize like"):
        ask(None)


def test_one_served_model_cannot_stand_for_two(stub, tiny_folder, tmp_path):
    other = tiny.save_model(tmp_path / "other", seed=1)
    with pytest.raises(UserError, match="cannot be both"):
        evaluate(model=[tiny_folder, other], endpoint=stub.url, data="sample", out=tmp_path / "run")


def test_openais_own_credentials_are_not_sent(stub, ask, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "hunter2")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Api-Key: hunter2")
    ask(lambda model: model.generate(Request(PROMPT, 5)))
    assert "hunter2" not in stub.last_headers


@pytest.fixture
def llama_server():
    gguf = os.environ.get("DUALTRACK_GGUF")
    if not (gguf and shutil.which("llama-server")):
        pytest.skip("needs llama-server, and SmolLM2-135M-Instruct in float32 as DUALTRACK_GGUF")
    port = runs.free_port()
    command = ["llama-server", "-m", gguf, "--host", "127.0.0.1", "--port", str(port), "-c", "8192"]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            runs.wait_until(lambda: runs.is_listening(port), server)
            runs.wait_until(lambda: requests.get(f"{url}/health", timeout=30).ok, server)
            yield url
        finally:
            server.kill()


def test_llama_server_gives_the_engines_steps_and_scores(llama_server, smol_folder, tmp_path):
    options = {"model": smol_folder, "data": "sample", "limit": 1, "max_steps": 1, "max_retries": 0}
    options["experiments"] = [{"name": name, "evaluator": name} for name in ("model", "confidence")]
    with ray_session():
        evaluate(**options, endpoint=llama_server, out=tmp_path / "served")
        evaluate(**options, out=tmp_path / "local")
    served, local = (runs.read(tmp_path / name, "calls") for name in ("served", "local"))
    for column in ("prompt", "prompt_tokens", "text", "generated_tokens"):
        assert list(served[column]) == list(local[column])
    scores = list(local["expected_score"].dropna())
    assert list(served["expected_score"].dropna()) == pytest.approx(scores, abs=0.1)
    assert scores
    assert runs.read(tmp_path / "served")["model"].str.endswith(".gguf").all()
