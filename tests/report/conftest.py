"""Headless Chromium, driven through ChromeDriver's HTTP protocol on loopback."""

import json
import os
import re
import shutil
import subprocess
from http.client import HTTPConnection

import pytest

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Browser:
    def __init__(self, port, binary, profile):
        self._port, self._session = port, ""
        as_root = hasattr(os, "geteuid") and os.geteuid() == 0
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * as_root]
        wanted = {
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self._session = "/" + self.send("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def send(self, path, method="POST", **body):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=60)
        connection.request(method, f"/session{self._session}{path}", json.dumps(body))
        response = connection.getresponse()
        answer = json.load(response)["value"]
        connection.close()
        assert response.status == 200, answer
        return answer

    def open(self, path, width):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self.send("/goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=screen)
        self.send("/url", url=path.as_uri())

    def value(self, expression):
        return self.send("/execute/sync", script=f"return {expression}", args=[])

    def complaints(self):
        """Return the console's messages, among which is every load that the page was refused."""
        return self.send("/se/log", type="browser")


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    binary = shutil.which("chromium") or shutil.which("chromium-browser")
    if not binary or not shutil.which("chromedriver"):
        stop = pytest.fail if os.environ.get("PERSUADE_REQUIRE_BROWSER") else pytest.skip
        stop("chromium and chromedriver are not both on PATH")
    with subprocess.Popen(
        ["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True
    ) as driver:
        try:
            found = (re.search(r"successfully on port (\d+)", line) for line in driver.stdout)
            port = int(next(filter(None, found))[1])
            session = Browser(port, binary, tmp_path_factory.mktemp("profile"))
            yield session
            session.send("", "DELETE")
        finally:
            driver.terminate()
