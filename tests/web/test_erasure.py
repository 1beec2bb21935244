"""Erasure of conversations, including races with queued and in-flight turns."""

import threading
from concurrent.futures import ThreadPoolExecutor

from emowatch import Monitor, Turn
from emowatch.ingest.validation import accept_turn
from emowatch.stores import open_store
from tests.support.dialogue import make_system_turn, make_user_turn
from tests.support.fakes import FakeEngine
from tests.support.servers import wait_until

API_PATHS = [
    "conversations?state=all",
    "conversations/c",
    "alerts",
    "corrections",
    "corrections.jsonl",
    "replies",
    "filters",
    "trends?by=customer_name",
    "trends.csv?by=customer_name",
]


def read_store_bytes(server, request):
    settings = server.service.settings
    if not settings.redis:
        return b"".join(file.read_bytes() for file in settings.data_dir.iterdir())
    client = request.getfixturevalue("shared_redis").create_client()
    client.config_set("rdbcompression", "no")
    return b"".join(client.dump(key) for key in client.keys(f"{settings.redis_prefix}:*"))


def test_erasure_removes_the_text_from_the_store_and_every_server(start_server, store_settings, request):
    server, other_server = start_server(**store_settings), start_server(**store_settings)
    server.send_turns(
        make_system_turn(
            "Zwartendijk, I am sorry", tags={"customer_name": "Zwartendijk"}, state={"who": "Zwartendijk"}
        ),
        make_user_turn("Zwartendijk says idiot", turn_id="1"),
        make_user_turn("Bystander", "d"),
    )
    server.review_alert(server.list_alerts()[0], "acknowledged", note="rang Zwartendijk")
    server.correct_turn("1", "dissatisfied").raise_for_status()

    def list_paths_containing_name(client):
        return [path for path in API_PATHS if "Zwartendijk" in client.get(f"/v1/{path}").text]

    wait_until(lambda: list_paths_containing_name(other_server) == API_PATHS[:7])
    assert b"Zwartendijk" in read_store_bytes(server, request)
    assert server.delete("/v1/conversations/c").status_code == 204
    assert list_paths_containing_name(server) == []
    assert server.list_conversation_ids(q="zwartendijk") == []
    assert server.list_conversation_ids(q="bystander") == ["d"]
    assert b"Zwartendijk" not in read_store_bytes(server, request)
    assert server.service.store.load_conversations({"c": []})["c"].memory == b""
    wait_until(lambda: list_paths_containing_name(other_server) == [])


def test_erasure_discards_queued_turns_but_accepts_later_ones(start_server, store_settings):
    server = start_server(**store_settings)
    queued_records = [
        accept_turn(
            Turn(**make_user_turn("idiot", conversation_id, turn_id="1")), received_time=server.clock.now
        )
        for conversation_id in ("c", "unseen", "d")
    ]
    backdated_turn = make_user_turn("idiot", timestamp=server.clock.now)
    with Monitor(
        store=open_store(server.service.settings, durable=True), engine=FakeEngine(), clock=server.clock
    ) as worker:
        worker.save_batch(queued_records[:1])
        server.clock.now += 1
        server.delete("/v1/conversations/c")
        server.delete("/v1/conversations/unseen")
        server.advance_clock(7 * 86400)
        assert {event.conversation_id for event in worker.save_batch(queued_records).events} == {"d"}
    assert server.send_turns(backdated_turn) == {"events": []}
    server.send_turns(make_user_turn("hello again"))
    assert [turn["text"] for turn in server.get_conversation()["turns"]] == ["hello again"]


def test_in_flight_batch_does_not_restore_an_erased_conversation(start_server, store_settings):
    server = start_server(**store_settings)
    original_step = server.engine.step

    def erase_then_step(inputs):
        server.delete("/v1/conversations/c")
        return original_step(inputs)

    server.engine.step = erase_then_step
    assert server.send_turns(make_user_turn("idiot")) == {"events": []}
    assert (server.list_conversation_ids(), server.get("/v1/conversations/c").status_code) == ([], 404)


def test_concurrent_erasures_share_a_purge_and_each_waits_for_it(server, request):
    conversation_ids = [f"c{index}" for index in range(4)]
    server.send_turns(
        *(
            make_user_turn(f"secret of {conversation_id}", conversation_id)
            for conversation_id in conversation_ids
        )
    )
    store, resume, purge_results = server.service.store, threading.Event(), []
    original_purge = store.purge_erased_data

    def purge_and_block():
        purge_results.append(original_purge())
        resume.wait()
        return purge_results[-1]

    def erase_conversation(conversation_id):
        server.delete(f"/v1/conversations/{conversation_id}").raise_for_status()
        return len(purge_results)

    store.purge_erased_data = purge_and_block
    with ThreadPoolExecutor(len(conversation_ids)) as pool:
        try:
            pool.submit(erase_conversation, conversation_ids[0])
            wait_until(lambda: purge_results)
            purge_counts = pool.map(erase_conversation, conversation_ids[1:])
            wait_until(lambda: server.list_conversation_ids() == [])
        finally:
            resume.set()
    assert all(1 < purge_count < len(conversation_ids) for purge_count in purge_counts)
    assert b"secret of" not in read_store_bytes(server, request)
