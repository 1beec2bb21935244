"""The Redis store's keys, each prefixed with `PREFIX:`, and the Lua scripts that read and write them.

| key | type and content |
|---|---|
| `head:ID` | hash: version, expires, head (the conversation state), memory, unpublished |
| `turns:ID` | list: the transcript |
| `seen:ID`, `marks:ID` | sorted sets: the keys of turns by position, and of other records by number |
| `alerts:ID` | list: each item is a sequence number, a colon and the alert |
| `reviews:ID`, `corrections:ID` | list and hash: the dashboard's records |
| `expiry`, `changed` | sorted sets: every conversation, by expiry time and by latest sequence number |
| `open` | sorted set: the open conversations, by latest arrival time |
| `alerted` | sorted set: the conversations with alerts, by the latest alert's sequence number |
| `corrected`, `erased` | set and sorted set: conversations with corrections, and erasures by time |
| `counts:DAY:TAG` | hash: amounts; each field is a measure, a line feed and the tag's value |
| `counted:DAY`, `days` | hash and sorted set: each tag's number of values, and the days with counts |
| `sequence`, `bookmarks` | integer and hash: the latest sequence number, and that of each alert reader |

The shebang makes a full or read-only Redis reject a writing script before it starts, never partway through.
Scripts that free memory are allowed to run when Redis is full.
"""

from collections.abc import Sequence

from emowatch import limits
from emowatch.stores.interfaces import OTHER_TAG_VALUE, SECONDS_PER_DAY, WORKERS_BOOKMARK, DailyCounts

# Every script starts with these functions, and consumes its arguments in order with `next_arg`.
_PRELUDE = """
local prefix, arg_index = ARGV[1], 1
local function next_arg() arg_index = arg_index + 1; return ARGV[arg_index] end
local function build_key(kind, id) return prefix .. kind .. ':' .. id end
local function get_erasure_time(id) return redis.call('ZSCORE', prefix .. 'erased', id) end
local function record_change(id)
  local sequence = redis.call('INCR', prefix .. 'sequence')
  redis.call('ZADD', prefix .. 'changed', sequence, id)
  return sequence
end
local function clear_conversation(id)
  redis.call('UNLINK', build_key('turns', id), build_key('seen', id), build_key('marks', id))
  redis.call('UNLINK', build_key('alerts', id), build_key('reviews', id))
  redis.call('ZREM', prefix .. 'open', id)
  redis.call('ZREM', prefix .. 'alerted', id)
end
"""
_ADD_COUNTS = f"""
local max_tags, max_values = tonumber(next_arg()), tonumber(next_arg())
while arg_index < #ARGV do
  local day, tag, value = next_arg(), next_arg(), next_arg()
  local counts_key, counted_key = build_key('counts', day .. ':' .. tag), build_key('counted', day)
  local is_counted = true
  if redis.call('HEXISTS', counts_key, '\\n' .. value) == 0 then
    local value_count = tonumber(redis.call('HGET', counted_key, tag) or 0)
    if tag ~= '' and value_count == 0 and redis.call('HLEN', counted_key) >= max_tags then is_counted = false
    elseif value_count >= max_values then value = '{OTHER_TAG_VALUE}'
    else
      redis.call('HSET', counts_key, '\\n' .. value, 0)
      redis.call('ZADD', prefix .. 'days', day, day)
      if tag ~= '' then redis.call('HINCRBY', counted_key, tag, 1) end
    end
  end
  for _ = 1, tonumber(next_arg()) do
    local measure, amount = next_arg(), next_arg()
    if is_counted then redis.call('HINCRBY', counts_key, measure .. '\\n' .. value, amount) end
  end
end
"""


def build_count_arguments(counts: Sequence[DailyCounts]) -> list[str | int]:
    """Return `counts` as the trailing arguments of a script that adds daily counts."""
    arguments: list[str | int] = [limits.MAX_TREND_TAGS, limits.MAX_TREND_TAG_VALUES]
    for day, tag, value, amounts in counts:
        arguments += (day, tag, value, len(amounts))
        for measure, amount in amounts.items():
            arguments += (measure, amount)
    return arguments


LOAD_CONVERSATIONS = f"""#!lua flags=no-writes
{_PRELUDE}
local reply = {{}}
while arg_index < #ARGV do
  local id = next_arg()
  local row = redis.call('HMGET', build_key('head', id), 'version', 'head', 'memory', 'unpublished')
  row[5] = get_erasure_time(id)
  for _ = 1, tonumber(next_arg()) do
    local turn_key = next_arg()
    local function contains_key(kind) return redis.call('ZSCORE', build_key(kind, id), turn_key) end
    if row[1] and (contains_key('seen') or contains_key('marks')) then row[#row + 1] = turn_key end
  end
  reply[#reply + 1] = row
end
return reply
"""
SAVE_CONVERSATIONS = f"""#!lua
{_PRELUDE}
local max_turns, max_alerts, ids = tonumber(next_arg()), tonumber(next_arg()), {{}}
for i = 1, tonumber(next_arg()) do
  ids[i] = next_arg()
  if (redis.call('HGET', build_key('head', ids[i]), 'version') or '0') ~= next_arg() then return 0 end
end
for _, id in ipairs(ids) do
  local state_key, turns_key = build_key('head', id), build_key('turns', id)
  local seen_key, alerts_key = build_key('seen', id), build_key('alerts', id)
  if redis.call('HINCRBY', state_key, 'version', 1) == 1 then clear_conversation(id) end
  local sequence, arrival_time, position = record_change(id), next_arg(), 0
  local expiry_time = math.max(next_arg(), redis.call('HGET', state_key, 'expires') or 0)
  redis.call('HSET', state_key, 'expires', expiry_time,
    'head', next_arg(), 'memory', next_arg(), 'unpublished', next_arg())
  redis.call('ZADD', prefix .. 'expiry', expiry_time, id)
  if next_arg() == '1' then redis.call('ZADD', prefix .. 'open', arrival_time, id)
  else redis.call('ZREM', prefix .. 'open', id) end
  for _ = 1, tonumber(next_arg()) do
    position = tonumber(next_arg())
    local turn_key = next_arg()
    if turn_key ~= '' then redis.call('ZADD', seen_key, position, turn_key) end
    redis.call('RPUSH', turns_key, next_arg())
  end
  if position > max_turns then
    redis.call('LTRIM', turns_key, -max_turns, -1)
    redis.call('ZREMRANGEBYSCORE', seen_key, 0, position - max_turns)
  end
  for _ = 1, tonumber(next_arg()) do
    local key_number = next_arg()
    redis.call('ZADD', build_key('marks', id), key_number, next_arg())
    redis.call('ZREMRANGEBYSCORE', build_key('marks', id), 0, key_number - max_turns)
  end
  for _ = 1, tonumber(next_arg()) do
    redis.call('RPUSH', alerts_key, string.format('%.0f:', sequence) .. next_arg())
    redis.call('LTRIM', alerts_key, -max_alerts, -1)
    redis.call('ZADD', prefix .. 'alerted', sequence, id)
  end
  -- The TTL applies if no process runs DELETE_EXPIRED. It is at least 60 s, so a late ending is published.
  local ttl = math.ceil(math.max(expiry_time - arrival_time, 60))
  for _, key in ipairs({{state_key, turns_key, seen_key, build_key('marks', id)}}) do
    redis.call('EXPIRE', key, ttl)
  end
  if redis.call('EXPIRE', alerts_key, ttl) == 1 then redis.call('EXPIRE', build_key('reviews', id), ttl) end
end
{_ADD_COUNTS}
return 1
"""
MARK_PUBLISHED = f"""#!lua flags=allow-oom
{_PRELUDE}
while arg_index < #ARGV do
  local state_key = build_key('head', next_arg())
  if redis.call('HGET', state_key, 'version') == next_arg() then
    redis.call('HDEL', state_key, 'unpublished')
  end
end
redis.call('HSETNX', prefix .. 'bookmarks', '{WORKERS_BOOKMARK}', 0)
"""
DELETE_EXPIRED = f"""#!lua flags=allow-oom
{_PRELUDE}
local ids = redis.call('ZRANGE', prefix .. 'expiry', '-inf', next_arg(), 'BYSCORE', 'LIMIT', 0, next_arg())
for _, id in ipairs(ids) do
  clear_conversation(id)
  redis.call('UNLINK', build_key('head', id))
  redis.call('ZREM', prefix .. 'expiry', id)
  redis.call('ZREM', prefix .. 'changed', id)
end
for _, day in ipairs(redis.call('ZRANGE', prefix .. 'days', '-inf', next_arg(), 'BYSCORE')) do
  for _, tag in ipairs(redis.call('HKEYS', build_key('counted', day))) do
    redis.call('UNLINK', build_key('counts', day .. ':' .. tag))
  end
  redis.call('UNLINK', build_key('counts', day .. ':'), build_key('counted', day))
  redis.call('ZREM', prefix .. 'days', day)
end
redis.call('ZREMRANGEBYSCORE', prefix .. 'erased', '-inf', next_arg())
return #ids
"""

LIST_CHANGES = f"""#!lua flags=no-writes
{_PRELUDE}
return {{
  redis.call('GET', prefix .. 'sequence') or 0,
  redis.call('ZRANGE', prefix .. next_arg(), '(' .. next_arg(), '+inf',
    'BYSCORE', 'LIMIT', 0, next_arg(), 'WITHSCORES'),
}}
"""
LOAD_SNAPSHOTS = f"""#!lua flags=no-writes
{_PRELUDE}
local entry_limit, reply = tonumber(next_arg()), {{}}
while arg_index < #ARGV do
  local id = next_arg()
  local row = redis.call('HMGET', build_key('head', id), 'head', 'expires')
  row[3] = get_erasure_time(id)
  row[4] = entry_limit > 0 and redis.call('LRANGE', build_key('turns', id), -entry_limit, -1) or {{}}
  row[5] = redis.call('LRANGE', build_key('alerts', id), 0, -1)
  row[6] = redis.call('LRANGE', build_key('reviews', id), 0, -1)
  row[7] = redis.call('HGETALL', build_key('corrections', id))
  reply[#reply + 1] = row
end
return reply
"""
APPEND_REVIEW = f"""#!lua
{_PRELUDE}
local id = next_arg()
local reviews_key, ttl = build_key('reviews', id), redis.call('PTTL', build_key('alerts', id))
if ttl <= 0 or tonumber(get_erasure_time(id) or 0) ~= tonumber(next_arg()) then return 0 end
if redis.call('LLEN', reviews_key) ~= tonumber(next_arg()) then return 0 end
redis.call('RPUSH', reviews_key, next_arg())
redis.call('PEXPIRE', reviews_key, ttl)
record_change(id)
{_ADD_COUNTS}
return 1
"""
SET_CORRECTION = f"""#!lua
{_PRELUDE}
local id = next_arg()
if tonumber(get_erasure_time(id) or 0) ~= tonumber(next_arg()) then return 0 end
local corrections_key, turn_key, correction = build_key('corrections', id), next_arg(), next_arg()
if correction == '' then redis.call('HDEL', corrections_key, turn_key)
else redis.call('HSET', corrections_key, turn_key, correction) end
redis.call(redis.call('EXISTS', corrections_key) == 1 and 'SADD' or 'SREM', prefix .. 'corrected', id)
if redis.call('EXISTS', build_key('head', id)) == 1 then record_change(id) end
return 1
"""
# A tombstone remains for one day, to hold the sequence number and the incremented version.
ERASE_CONVERSATION = f"""#!lua flags=allow-oom
{_PRELUDE}
local id, erasure_time = next_arg(), next_arg()
local state_key = build_key('head', id)
clear_conversation(id)
redis.call('UNLINK', build_key('corrections', id))
redis.call('SREM', prefix .. 'corrected', id)
redis.call('HDEL', state_key, 'head', 'memory', 'unpublished')
redis.call('HINCRBY', state_key, 'version', 1)
redis.call('HSET', state_key, 'expires', erasure_time + {SECONDS_PER_DAY})
redis.call('EXPIRE', state_key, {SECONDS_PER_DAY})
redis.call('ZADD', prefix .. 'expiry', erasure_time + {SECONDS_PER_DAY}, id)
redis.call('ZADD', prefix .. 'erased', 'GT', erasure_time, id)
record_change(id)
"""
