"""Contract tests that run on both stores, followed by the tests specific to each."""

import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from emowatch import limits
from emowatch.errors import StoreError, StoreUnavailableError, VersionConflictError
from emowatch.stores.interfaces import (
    OTHER_TAG_VALUE,
    SECONDS_PER_DAY,
    WORKERS_BOOKMARK,
    ConversationUpdate,
    DailyCounts,
    DeduplicationKey,
    LoadedConversation,
    TranscriptRow,
)
from emowatch.stores.redis import RedisStore
from emowatch.stores.redis_dashboard import RedisDashboardStore
from emowatch.stores.sqlite import SqliteStore
from emowatch.stores.sqlite_dashboard import SqliteDashboardStore
from tests.support.servers import RedisServer, wait_until


def make_update(conversation_id="c", version=0, positions=(), **fields):
    rows = [TranscriptRow(position, b"key%d" % position, b"entry%d" % position) for position in positions]
    defaults = {
        "state": b"state",
        "memory": b"\0\xff",
        "unpublished_events": b"",
        "is_open": True,
        "arrival_time": 100.5,
    }
    return ConversationUpdate(
        conversation_id, version, transcript_rows=rows, **defaults | {"ttl_seconds": 3600} | fields
    )


def test_unknown_conversation_loads_as_empty(store):
    assert store.load_conversations({"c": [b"key1"]}) == {"c": LoadedConversation()}
    assert store.load_transcripts(["c"], 5) == {"c": []}


@pytest.mark.parametrize("conversation_id", ["c", "head:c", "naïve 😠 {*} '; --", "a\0b"])
def test_saved_conversation_is_visible_to_another_client(open_store, conversation_id):
    open_store().save_conversations(
        [make_update(conversation_id, positions=[1, 2], unpublished_events=b"event\n")]
    )
    loaded = open_store().load_conversations({conversation_id: [b"key2", b"key3"], "a": [b"key1"]})
    assert loaded == {
        conversation_id: LoadedConversation(1, b"state", b"\0\xff", b"event\n", frozenset([b"key2"])),
        "a": LoadedConversation(),
    }


@pytest.mark.parametrize("wrong_version", [0, 2])
def test_one_version_conflict_aborts_the_whole_write(store, wrong_version):
    store.save_conversations([make_update("b")])
    with pytest.raises(VersionConflictError):
        store.save_conversations(
            [make_update("a", positions=[1]), make_update("b", wrong_version, state=b"stale")]
        )
    assert store.load_conversations({"a": [], "b": []}) == {
        "a": LoadedConversation(),
        "b": LoadedConversation(1, b"state", b"\0\xff"),
    }
    assert store.load_transcripts(["a"], 1) == {"a": []}
    assert store.list_idle_conversations(1000, 0, 10) == ["b"]


def test_exactly_one_concurrent_writer_succeeds(open_store):
    def try_save(store):
        try:
            store.save_conversations([make_update(positions=[1])])
        except VersionConflictError:
            return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(try_save, [open_store() for _ in range(4)])) == 1


def test_stale_version_cannot_clear_newer_unpublished_events(store):
    store.save_conversations([make_update(unpublished_events=b"one\n")])
    store.save_conversations([make_update(version=1, unpublished_events=b"one\ntwo\n")])
    store.mark_published({"c": 1, "unknown": 1})
    assert store.load_conversations({"c": []})["c"].unpublished_events == b"one\ntwo\n"
    store.mark_published({"c": 2})
    assert store.load_conversations({"c": [], "unknown": []}) == {
        "c": LoadedConversation(2, b"state", b"\0\xff"),
        "unknown": LoadedConversation(),
    }


def test_transcript_rows_are_appended_in_order(store):
    store.save_conversations([make_update(positions=[1, 2])])
    store.save_conversations([make_update(version=1, positions=[3])])
    assert store.load_transcripts(["c"], 2) == {"c": [b"entry2", b"entry3"]}


def test_stored_turns_are_limited_to_the_most_recent(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_TURNS", 3)
    store.save_conversations([make_update(positions=[1, 2, 3, 4, 5])])
    assert store.load_transcripts(["c"], 10) == {"c": [b"entry3", b"entry4", b"entry5"]}
    assert store.load_conversations({"c": [b"key2", b"key3"]})["c"].seen_keys == {b"key3"}


def test_idle_conversations_are_the_open_ones_oldest_first(store):
    store.save_conversations(
        [
            make_update("new", arrival_time=30),
            make_update("b", arrival_time=20),
            make_update("c", arrival_time=10),
            make_update("ended", arrival_time=5),
        ]
    )
    store.save_conversations([make_update("ended", 1, arrival_time=5, is_open=False)])
    assert store.list_idle_conversations(20, 0, 10) == ["c", "b"]
    assert store.list_idle_conversations(30, 1, 1) == ["b"]


def test_expiry_deletes_all_data_of_a_conversation(store):
    store.save_conversations(
        [
            make_update(conversation_id, positions=[1], arrival_time=arrival_time)
            for conversation_id, arrival_time in [("a", 1), ("b", 2), ("kept", 9)]
        ]
    )
    assert [
        store.delete_expired(3605, 1),
        store.delete_expired(3605, 10),
        store.delete_expired(3605, 10),
    ] == [1, 1, 0]
    assert store.list_idle_conversations(100, 0, 10) == ["kept"]
    assert store.load_transcripts(["a", "kept"], 5) == {"a": [], "kept": [b"entry1"]}
    store.save_conversations([make_update("a")])
    assert store.load_conversations({"a": [b"key1"]})["a"].seen_keys == set()


def load_snapshot(store, conversation_id="c"):
    return store.load_snapshots([conversation_id], 10)[conversation_id]


def test_deduplication_keys_are_reported_and_limited_like_turn_keys(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_TURNS", 2)
    store.save_conversations(
        [
            make_update(
                positions=[1],
                deduplication_keys=[DeduplicationKey(number, b"control%d" % number) for number in (1, 2, 3)],
            )
        ]
    )
    assert store.load_conversations({"c": [b"key1", b"control1", b"control2", b"control4"]})[
        "c"
    ].seen_keys == {b"key1", b"control2"}
    store.delete_expired(4000, 10)
    store.save_conversations([make_update()])
    assert store.load_conversations({"c": [b"control2"]})["c"].seen_keys == set()


def test_update_never_makes_expiry_earlier(store):
    store.save_conversations([make_update(arrival_time=1_800_000_000.25, ttl_seconds=9000)])
    store.save_conversations([make_update(version=1, arrival_time=1_800_000_001)])
    assert load_snapshot(store).expiry_time == 1_800_009_000.25
    assert [store.delete_expired(1_800_009_000, 10), store.delete_expired(1_800_009_001, 10)] == [0, 1]


def test_change_feed_lists_each_conversation_once_at_its_latest_change(store):
    assert store.list_changed_conversations(0, 10) == (0, [])
    store.save_conversations(
        [make_update("a", alerts=[b"one"]), make_update("b"), make_update("c", alerts=[b"two"])]
    )
    store.save_conversations([make_update("a", 1)])
    assert store.list_changed_conversations(0, 10) == (4, [(2, "b"), (3, "c"), (4, "a")])
    assert store.list_changed_conversations(2, 1) == (4, [(3, "c")])
    assert store.list_recent_conversations(2) == ["a", "c"]
    assert (store.list_alerted_conversations(0).changes, store.list_alerted_conversations(1).changes) == (
        [(1, "a"), (3, "c")],
        [(3, "c")],
    )


def test_stored_alerts_are_limited_to_the_most_recent(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_ALERTS", 2)
    store.save_conversations([make_update(alerts=[b"a:1", b"a:2"])])
    store.save_conversations([make_update(version=1, alerts=[b"a:3"])])
    assert load_snapshot(store).alerts == [(1, b"a:2"), (2, b"a:3")]


def test_conflicting_write_stores_no_alerts_or_counts(store):
    with pytest.raises(VersionConflictError):
        store.save_conversations(
            [make_update("a", alerts=[b"alert"]), make_update("b", 7)], [DailyCounts(5, "", "", {"n": 1})]
        )
    assert (store.list_alerted_conversations(0), store.load_daily_counts(range(10), "")) == ((0, []), [])


def test_dashboard_and_monitor_writes_do_not_conflict(store):
    store.save_conversations([make_update(alerts=[b"alert"])])
    snapshot = load_snapshot(store)
    store.save_conversations([make_update(version=1)])
    store.append_review("c", snapshot, b"review", [])
    store.set_correction("c", snapshot, "turn", b"correction")
    assert store.list_changed_conversations(2, 10).changes == [(4, "c")]
    store.save_conversations([make_update(version=2, positions=[1])])
    assert (load_snapshot(store).reviews, load_snapshot(store).corrections) == (
        [b"review"],
        {"turn": b"correction"},
    )


def test_second_review_from_the_same_snapshot_conflicts(store):
    store.save_conversations([make_update(alerts=[b"alert"])])
    snapshot = load_snapshot(store)
    store.append_review("c", snapshot, b"first", [DailyCounts(5, "", "", {"n": 1})])
    with pytest.raises(VersionConflictError):
        store.append_review("c", snapshot, b"second", [DailyCounts(5, "", "", {"n": 1})])
    assert store.load_daily_counts(range(10), "") == [DailyCounts(5, "", "", {"n": 1})]


def test_corrections_survive_expiry_and_reviews_do_not(store):
    store.save_conversations([make_update(alerts=[b"alert"])])
    snapshot = load_snapshot(store)
    store.append_review("c", snapshot, b"review", [])
    store.set_correction("c", snapshot, "turn", b"correction")
    store.delete_expired(4000, 10)
    assert load_snapshot(store) == (b"", 0, 0, [], [], [], {"turn": b"correction"})
    assert (
        store.list_corrected_conversations(),
        store.list_recent_conversations(10),
        store.list_alerted_conversations(0).changes,
    ) == (["c"], [], [])
    with pytest.raises(VersionConflictError):
        store.append_review("c", load_snapshot(store), b"late", [])
    store.set_correction("c", snapshot, "turn", None)
    assert store.list_corrected_conversations() == []


def test_daily_counts_accumulate_within_limits_and_expire_after_13_months(store, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TREND_TAGS", 1)
    monkeypatch.setattr(limits, "MAX_TREND_TAG_VALUES", 2)
    for value in ("a\n:", "", "c", "d", "a\n:"):
        count_keys = [(5, "", ""), (5, "queue", value), (5, "team", value), (6, "team", "x")]
        store.save_conversations([], [DailyCounts(*count_key, {"n": 1, "m": -2}) for count_key in count_keys])
    assert [(counts.value, counts.amounts["n"]) for counts in store.load_daily_counts(range(9), "queue")] == [
        ("", 1),
        (OTHER_TAG_VALUE, 2),
        ("a\n:", 2),
    ]
    assert store.load_daily_counts(range(9), "") == [DailyCounts(5, "", "", {"n": 5, "m": -10})]
    assert (store.list_counted_tags(range(6)), store.list_counted_tags(range(7))) == (
        ["queue"],
        ["queue", "team"],
    )
    store.delete_expired((5 + limits.TREND_RETENTION_DAYS) * SECONDS_PER_DAY, 10)
    assert (store.list_counted_tags(range(9)), store.load_daily_counts(range(9), "")) == (["team"], [])


@pytest.mark.parametrize("version", [0, 1])
def test_erasure_rejects_every_write_that_started_before_it(store, version):
    if version:
        store.save_conversations(
            [make_update(positions=[1], alerts=[b"alert"], unpublished_events=b"event\n")]
        )
        store.append_review("c", load_snapshot(store), b"review", [])
        store.set_correction("c", load_snapshot(store), "turn", b"correction")
    snapshot = load_snapshot(store)
    store.erase_conversation("c", 1_800_000_000.123456)
    for write in (
        lambda: store.save_conversations([make_update(version=version)]),
        lambda: store.append_review("c", snapshot, b"review", []),
        lambda: store.set_correction("c", snapshot, "turn", b"correction"),
    ):
        with pytest.raises(VersionConflictError):
            write()
    assert store.load_conversations({"c": [b"key1"]}) == {
        "c": LoadedConversation(version + 1, erasure_time=1_800_000_000.123456)
    }
    assert load_snapshot(store)[3:] == ([], [], [], {})
    assert (
        store.list_corrected_conversations(),
        store.list_idle_conversations(1000, 0, 10),
        store.list_recent_conversations(1),
    ) == ([], [], ["c"])
    store.set_correction("c", load_snapshot(store), "turn", b"of a later turn")


def test_erasure_time_is_retained_for_30_days(store):
    store.erase_conversation("c", 100)
    store.delete_expired(99 + limits.ERASURE_RETENTION_SECONDS, 10)
    assert store.load_conversations({"c": []}) == {"c": LoadedConversation(erasure_time=100)}
    store.delete_expired(100 + limits.ERASURE_RETENTION_SECONDS, 10)
    assert store.load_conversations({"c": []}) == {"c": LoadedConversation()}


def test_mark_published_sets_the_workers_bookmark(store):
    store.save_conversations([make_update()])
    assert store.get_bookmark(WORKERS_BOOKMARK) is None
    store.mark_published({"c": 1})
    assert store.get_bookmark(WORKERS_BOOKMARK) is not None


def test_bookmark_is_visible_to_another_client(open_store):
    open_store().set_bookmark("pager", 7)
    assert (open_store().get_bookmark("pager"), open_store().get_bookmark("other")) == (7, None)


def find_files_containing(text, directory):
    return [file.name for file in directory.rglob("*") if file.is_file() and text in file.read_bytes()]


def test_purge_removes_erased_text_from_sqlite_files(tmp_path):
    store = SqliteDashboardStore(tmp_path / "store")
    for position in range(1, 30):
        rows = {
            f"c{index}": [TranscriptRow(position, b"", b"<text of %d>" % index * position)]
            for index in range(40)
        }
        store.save_conversations(
            [
                make_update(conversation_id, position - 1)._replace(transcript_rows=rows[conversation_id])
                for conversation_id in rows
            ]
        )
    assert find_files_containing(b"<text of 7>", tmp_path)
    store.erase_conversation("c7", 200)
    assert store.purge_erased_data()
    assert find_files_containing(b"<text of 7>", tmp_path) == []
    assert find_files_containing(b"<text of 8>", tmp_path)


def test_purge_removes_erased_text_from_the_redis_append_only_file(redis):
    store, client = RedisDashboardStore(redis.url), redis.create_client()
    client.config_set("rdbcompression", "no")
    store.save_conversations(
        [make_update("c", state=b"<erased text>"), make_update("d", state=b"<other text>")]
    )
    assert find_files_containing(b"<erased text>", redis.directory)
    store.erase_conversation("c", 200)
    assert store.purge_erased_data()
    wait_until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    wait_until(lambda: len(list(redis.directory.rglob("*.incr.aof"))) == 1)
    assert find_files_containing(b"<erased text>", redis.directory) == []
    assert find_files_containing(b"<other text>", redis.directory)


def test_redis_keys_have_the_prefix_and_a_ttl_and_are_deleted_on_expiry(redis):
    store, client = RedisDashboardStore(redis.url, prefix="team"), redis.create_client()
    store.save_conversations([make_update(positions=[1])])
    assert RedisStore(redis.url, prefix="other").load_conversations({"c": []}) == {"c": LoadedConversation()}
    conversation_keys = {b"team:head:c", b"team:turns:c", b"team:seen:c"}
    assert set(client.keys()) == conversation_keys | {
        b"team:open",
        b"team:expiry",
        b"team:changed",
        b"team:sequence",
    }
    assert all(3500 < client.ttl(key) <= 3600 for key in conversation_keys)
    store.save_conversations(
        [make_update(version=1, deduplication_keys=[DeduplicationKey(1, b"control")], alerts=[b"alert"])],
        [DailyCounts(0, "tag", "a", {"n": 1})],
    )
    store.append_review(
        "c", store.load_snapshots(["c"], 0)["c"], b"review", [DailyCounts(0, "", "", {"n": 1})]
    )
    assert all(3500 < client.ttl(key) <= 3600 for key in client.keys("team:*:c"))
    store.erase_conversation("erased", 100)
    store.delete_expired(limits.TREND_RETENTION_DAYS * SECONDS_PER_DAY, 10)
    assert client.keys() == [b"team:sequence"]


def test_redis_outage_raises_unavailable_and_loses_no_data(redis):
    store = RedisStore(redis.url)
    store.save_conversations([make_update()])
    redis.stop()
    with pytest.raises(StoreUnavailableError):
        store.load_conversations({"c": []})
    redis.start()
    assert store.load_conversations({"c": []})["c"].version == 1


def test_full_redis_rejects_writes_but_allows_deletions(redis):
    store = RedisDashboardStore(redis.url)
    store.save_conversations([make_update("old", unpublished_events=b"event\n")])
    redis.create_client().config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailableError, match="maxmemory"):
        store.save_conversations([make_update(positions=[1])])
    assert store.load_conversations({"c": []}) == {"c": LoadedConversation()}
    store.mark_published({"old": 1})
    store.erase_conversation("other", 10_000)
    assert store.delete_expired(4000, 10) == 1


def test_redis_tls_verifies_the_certificate(certificates):
    with RedisServer(tls=certificates) as server:
        store = RedisStore(server.url)
        store.save_conversations([make_update()])
        assert store.load_conversations({"c": []})["c"].version == 1
        with pytest.raises(StoreUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
            RedisStore(f"rediss://{server.address}").ping()


@pytest.mark.parametrize(
    "url", ["localhost:6379", "redis://:secret@127.0.0.1:port", "redis://:secret@127.0.0.1?tls=1"]
)
def test_invalid_redis_url_error_omits_the_password(url):
    with pytest.raises(StoreError, match="EMOWATCH_REDIS") as error:
        RedisStore(url)
    assert "secret" not in str(error.value)


def test_sqlite_files_are_accessible_only_to_their_owner(tmp_path):
    store = SqliteStore(tmp_path / "new" / "store")
    store.save_conversations([make_update()])
    assert {stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "new").iterdir()} == {0o600}


def test_sqlite_rejects_a_later_format_and_a_non_database_file(tmp_path):
    sqlite3.connect(tmp_path / "later").execute("PRAGMA user_version = 2").connection.close()
    with pytest.raises(StoreError, match="format 2"):
        SqliteStore(tmp_path / "later")
    (tmp_path / "text").write_text("not a database, and long enough to have a header" * 5)
    with pytest.raises(StoreError, match="not a database"):
        SqliteStore(tmp_path / "text")
