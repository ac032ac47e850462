"""Stands in for Ollama 0.30 and later, which runs a llama-server for each model, without its metrics.

usage: ollama serve LLAMA_SERVER MODEL CHILD_PORT, with OLLAMA_HOST set
"""

import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

program, model, child_port = sys.argv[2:]
REPLIES = {
    "/api/version": {"version": "0.30.0"},
    "/api/ps": {"models": [{"name": "smol:latest", "size": 200_000_000, "size_vram": 0, "context_length": 1024}]},
    "/api/show": {"modelfile": f"FROM {model}\n"},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200 if self.path in REPLIES else 404)
        self.end_headers()
        self.wfile.write(json.dumps(REPLIES.get(self.path)).encode())

    do_POST = do_GET


flags = ["--host", "127.0.0.1", "--port", child_port, "--offline", "-c", "1024", "-np", "1", "-t", "1"]
with subprocess.Popen([program, "--model", model, *flags]):
    HTTPServer(("127.0.0.1", int(os.environ["OLLAMA_HOST"].rpartition(":")[2])), Handler).serve_forever()
