"""Runs every command but the dashboard against the demo's server, with the Python that runs this file.

It needs only an installed phasetop, so it also runs where the tests cannot: under Wine, or on a bare Windows or Mac.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from msgspec.structs import replace

from phasetop.demo.scenarios import SCENARIOS
from phasetop.demo.server import DemoServer
from phasetop.demo.settings import Card

PHASETOP = [sys.executable, "-c", "import sys; from phasetop.cli.main import main; sys.exit(main())"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
CLIENT = """
import json, os, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": "hello"}], "max_tokens": 20, "stream": True}).encode()
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
request.add_header("Content-Type", "application/json")
urllib.request.urlopen(request).read()
"""


def printed(*words, status=0):
    done = subprocess.run([*PHASETOP, *map(str, words)], timeout=180, **PIPES)
    assert done.returncode == status and b"Traceback" not in done.stderr, (words, done.returncode, done.stderr)
    print("ok:", words[0], flush=True)
    return done.stdout.decode(errors="replace")


def as_json(*words, status=0):
    return json.loads(printed(*words, "--json", status=status).splitlines()[-1])


def without_a_server():
    assert "phasetop" in printed("--version")
    assert "first token" in printed("explain", "ttft")
    assert as_json("ceiling", "--model", "llama3.1", "--device", "3090")["fits"] is True
    assert "tok/s" in printed("ceiling", "--model", "qwen3:30b", "--device", "3060")
    assert "phasetop" in printed("completion", "bash")


def watching(url):
    assert as_json("watch", url, "--duration", 4, "--record", "a.ptr")["now"]["decode_tokens_per_s"] > 0
    assert as_json("report", "a.ptr")["total"]["generated_tokens"] > 0
    assert "<svg" in printed("report", "a.ptr", "--html")
    assert "decode" in printed("compare", "a.ptr", "a.ptr")
    assert as_json("replay", "a.ptr")["engine"] == "vllm"
    assert as_json("doctor", url, "--duration", 8)["status"] == "ok"
    Path("nights").mkdir()
    with subprocess.Popen(
        [*PHASETOP, "export", url, "--listen", "29877", "--duration", "12", "--record", "nights"], **PIPES
    ) as export:
        export.stderr.readline()
        time.sleep(3)
        assert b"phasetop_up{" in urllib.request.urlopen("http://127.0.0.1:29877/metrics", timeout=30).read()
    assert (export.returncode, as_json("report", "nights")["status"]) == (0, "ok")


def into_a_closed_pipe(url):
    with subprocess.Popen([*PHASETOP, "watch", url, "--json", "--duration", "60"], **PIPES) as watch:
        watch.stdout.readline()
        watch.stdout.close()
        assert (watch.stderr.read(), watch.wait(30)) == (b"", 0)


def sending(url):
    for name in ("a.json", "b.json", "b.json"):
        assert as_json("probe", url, "--budget", 8, "--save", name, "--overwrite")["decode_tokens_per_s"] > 0
    assert as_json("compare", "a.json", "b.json")["kind"] == "probe_comparison"
    through_proxy = printed("run", url, "--proxy", 0, "--json", "--", sys.executable, "-c", CLIENT)
    assert json.loads(through_proxy)["total"]["generated_tokens"] == 20
    if sys.platform == "win32":
        Path("load.bat").write_text("@exit /b 7\n")
        printed("run", url, "--", "load", status=7)


def main():
    os.environ["NO_PROXY"] = "*"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        without_a_server()
        with DemoServer(SCENARIOS["healthy"]) as server:
            watching(server.url)
            into_a_closed_pipe(server.url)
        with DemoServer(replace(SCENARIOS["idle"], card=Card(bytes_per_s=4e12, flops_per_s=1e15))) as server:
            sending(server.url)
    print(f"Every command ran on {sys.platform}.")


if __name__ == "__main__":
    main()
