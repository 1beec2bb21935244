"""Tests the validation of `Settings`."""

import subprocess
import sys

import pytest


# authlib is installed by confluent-kafka's `schemaregistry` extra, not by confluent-kafka itself.
@pytest.mark.parametrize("missing_module", ["fastavro", "confluent_kafka", "authlib"])
def test_schema_registry_requires_every_module_of_avro_extra(missing_module):
    script = (
        f"import sys; sys.modules[{missing_module!r}] = None\n"
        "from emowatch.settings import Settings\n"
        "Settings(); print('loaded')\n"
        "Settings(schema_registry='http://127.0.0.1:8081')"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout) == (1, "loaded\n")
    error_line = next(line for line in process.stderr.splitlines() if "needs the Avro extra" in line)
    assert missing_module in error_line
    assert "pip install 'emowatch[avro]'" in error_line
