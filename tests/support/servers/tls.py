"""A temporary certificate authority, and one certificate for both a loopback server and its clients."""

import subprocess

from tests.support.servers.process import HOST, find_program


class Certificates:
    """Generates the PEM files `ca`, `cert` and `key` in `directory`."""

    def __init__(self, directory):
        openssl = find_program("openssl", "apt-get install openssl")
        directory.mkdir(exist_ok=True)
        self.ca, self.cert, self.key = directory / "ca.pem", directory / "cert.pem", directory / "key.pem"
        common_options = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        ca_options = "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign"
        leaf_options = (
            "-subj /CN=leaf -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key"
            f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
        )
        for options in (ca_options, leaf_options):
            subprocess.run(
                [openssl, *common_options.split(), *options.split()],
                cwd=directory,
                check=True,
                capture_output=True,
            )
