"""The least that a monitor made of Textual and httpx can cost: `python bench/floor.py URL...`.

Once a second it fetches each server's metrics, finds one number in them and shows it on one line.
"""

import re
import sys
import threading
import time

import httpx
from textual.app import App
from textual.widgets import Static

RUNNING = re.compile(rb"\nvllm:num_requests_running\S* (\d+)")


class Floor(App):
    def compose(self):
        yield Static("waiting")

    def on_mount(self):
        threading.Thread(target=self.poll, args=(self.query_one(Static),), daemon=True).start()

    def poll(self, line):
        clients = [httpx.Client(base_url=url, verify=False, trust_env=False) for url in sys.argv[1:]]
        while True:
            running = sum(int(RUNNING.search(client.get("/metrics").content)[1]) for client in clients)
            self.call_from_thread(line.update, f"{running} running", layout=False)
            time.sleep(1 - time.monotonic() % 1)


if __name__ == "__main__":
    Floor().run()
