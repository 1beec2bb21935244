"""Prometheus and Alertmanager on the files in deploy/, with only addresses and intervals changed."""

import json
import shutil
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from tests.support.servers.process import Server, find_program

DEPLOY_DIRECTORY = Path(__file__).parents[3] / "deploy"


class _ConfigFileServer(Server):
    def _write_config(self, source_path, replacements):
        """Copy `source_path`, which is relative to deploy/, with each key of `replacements` replaced."""
        text = (DEPLOY_DIRECTORY / source_path).read_text()
        for old, new in replacements.items():
            assert old in text, f"{source_path} does not contain {old!r}"
            text = text.replace(old, new)
        self.config_path = self.directory / "config.yml"
        self.config_path.write_text(text)

    def build_command(self):
        return [self.executable, f"--config.file={self.config_path}", f"--web.listen-address={self.address}"]

    def is_ready(self):
        try:
            with urlopen(f"http://{self.address}/-/ready", timeout=5):
                return True
        except OSError:
            return False


class AlertmanagerServer(_ConfigFileServer):
    def __init__(self, receiver_url):
        self.executable = find_program("prometheus-alertmanager", "apt-get install prometheus-alertmanager")
        super().__init__()
        self._write_config("alertmanager/alertmanager.yml", {"http://127.0.0.1:5001": receiver_url})

    def build_command(self):
        return [
            *super().build_command(),
            f"--storage.path={self.directory}/data",
            "--cluster.listen-address=",
        ]


class PrometheusServer(_ConfigFileServer):
    def __init__(self, worker_address, triton_address, alertmanager_address):
        """Each argument has the form host:port."""
        self.executable = find_program("prometheus", "apt-get install prometheus")
        super().__init__()
        shutil.copy(DEPLOY_DIRECTORY / "prometheus/rules.yml", self.directory)
        targets = {
            "127.0.0.1:6066": worker_address,
            "127.0.0.1:8002": triton_address,
            "127.0.0.1:9093": alertmanager_address,
        }
        self._write_config("prometheus/prometheus.yml", targets | {"15s": "1s"})

    def build_command(self):
        return [
            *super().build_command(),
            f"--storage.tsdb.path={self.directory}/data",
            "--rules.alert.resend-delay=1s",
        ]

    def run_query(self, expression):
        """Return the current value of each series of the PromQL `expression`."""
        url = f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}"
        with urlopen(url, timeout=30) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]
