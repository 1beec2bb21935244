"""NVIDIA's Triton server, on a copy of the project's model repository."""

import shutil
from pathlib import Path

import tritonclient.grpc as triton

from emowatch.model.manifest import get_default_model_directory
from tests.support.servers.process import HOST, Server, find_free_port, find_program, wait_until

REPOSITORY_ROOT = Path(__file__).parents[3]
MODEL_NAME = "emowatch"


class TritonServer(Server):
    """Serves `model`, by default the shipped model directory, as version 1.

    With `tls`, it requires client certificates. `config` names a file in the model's configs/ directory.
    """

    def __init__(self, model=None, tls=None, config=None):
        self.executable = find_program(
            str(REPOSITORY_ROOT / ".servers/triton/tritonserver"), "run .ci/install-triton"
        )
        super().__init__()
        self.tls, self.config = tls, config
        self.metrics_port = find_free_port()
        self.model_directory = self.directory / "repository" / MODEL_NAME
        shutil.copytree(model or get_default_model_directory(), self.model_directory / "1")
        shutil.copy(get_default_model_directory().parent / "config.pbtxt", self.model_directory)
        shutil.copytree(get_default_model_directory().parent / "configs", self.model_directory / "configs")
        self.version = 1

    @property
    def metrics_address(self):
        return f"{HOST}:{self.metrics_port}"

    def create_client(self):
        if not self.tls:
            return triton.InferenceServerClient(self.address)
        return triton.InferenceServerClient(
            self.address,
            ssl=True,
            root_certificates=self.tls.ca,
            private_key=self.tls.key,
            certificate_chain=self.tls.cert,
        )

    def add_version(self, model):
        """Install the directory `model` as the next version, as documented, and wait until it loads."""
        self.version += 1
        shutil.copytree(model, self.directory / "incoming").rename(self.model_directory / str(self.version))
        wait_until(self._poll_readiness, description=f"Triton to load version {self.version}")

    def build_command(self):
        options = {
            "model-repository": self.model_directory.parent,
            "model-control-mode": "poll",
            "repository-poll-secs": 1,
            "allow-http": "false",
            "grpc-address": HOST,
            "grpc-port": self.port,
            "metrics-address": HOST,
            "metrics-port": self.metrics_port,
            "backend-config": f"python,shm-region-prefix-name={self.directory.name}",
        }
        if self.config:
            options["model-config-name"] = self.config
        if self.tls:
            options |= {
                "grpc-use-ssl": "true",
                "grpc-use-ssl-mutual": "true",
                "grpc-root-cert": self.tls.ca,
                "grpc-server-cert": self.tls.cert,
                "grpc-server-key": self.tls.key,
            }
        return [self.executable, *(f"--{name}={value}" for name, value in options.items())]

    def is_ready(self):
        try:
            with self.create_client() as client:
                return client.is_model_ready(MODEL_NAME, str(self.version), client_timeout=5)
        except triton.InferenceServerException:
            return False

    def stop(self):
        super().stop()
        # Triton does not remove its shared memory regions after SIGKILL.
        for region in Path("/dev/shm").glob(f"{self.directory.name}*"):
            region.unlink()
