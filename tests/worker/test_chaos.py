"""The worker's delivery guarantees under injected faults."""

from tests.support import chaos
from tests.support.traffic import compute_expected_result, generate_conversations


def test_random_kills_and_outages_do_not_change_states_or_events(pipeline):
    turns = generate_conversations(200, 16)
    servers = {"Redis": pipeline.redis} | (
        {} if pipeline.kafka.external_address else {"Kafka": pipeline.kafka}
    )
    report = chaos.run_with_faults(pipeline, servers, turns, compute_expected_result(turns), fault_count=6)
    assert report.passed, report
