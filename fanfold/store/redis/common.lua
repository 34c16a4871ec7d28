-- The store's operations. These files are joined into one script, and one call of it is one group commit.
-- An operation takes one table, `a`, of the arguments that ../operations.py names.
-- Format version 2. Every key starts with the namespace and a colon. "Packed" means MessagePack.
--
--   format             string  the format version
--   jobs               zset    sealed job -> time created
--   running            set     jobs whose status is running
--   turns              zset    the place (time created and id) of each job with rows to claim -> its turn
--   present-turn       string  the latest turn that was served
--   claimable          string  the rows that all jobs together may hand out now
--   closing            zset    the place of each running job whose closing row is ready
--   slices             hash    slice on the queue -> packed {size, time sent}
--   alarms             zset    job -> when its provider batches next need tending
--   staging, finished  zset    job -> time last heard from, or ended
--   fingerprints       hash    fingerprint -> its unfinished jobs, with spaces between
--   leases             zset    runner -> time at which its lease ends
--   reports            hash    runner -> its latest report
--   pulse, calm        string  when leases were last tended; until when none is reclaimed
--   repairing          hash    runner -> when its lease ended as a loss of writes was found; expires
--   attempts:RUNNER    hash    attempt in flight -> packed {job, top, model, reserve, permits}
--   claimed:RUNNER     set     the jobs whose rows it has claimed
--   gates              hash    key -> the packed gate
--   cache              hash    key -> job, a space, the reply
--   cache:age          zset    key -> time saved
--   cache:bytes        string  the cache's size
--   records:TABLE      hash    key -> value
--   turn:DUTY          string  its holder; expires
--   receipt:WRITER     hash    a process's last commit number and what its writes gave; expires
--   job:ID             string  the packed job
--   job:ID:definitions hash    map -> its workflow and shared arguments ("rows": the job's spec)
--   job:ID:maps        hash    map -> packed {parent, first, size, generation, started, ended, failed}
--   job:ID:reserved    zset    packed {map, size} -> its first row, for maps that Redis has lost
--   job:ID:children    hash    row -> packed list of its maps
--   job:ID:inputs      hash    row -> input
--   job:ID:ready       list    packed {map, start, stop}, next first
--   job:ID:running     hash    row -> packed {map, runner, token, woken}
--   job:ID:waiting     hash    row -> map
--   job:ID:outcomes    hash    row -> outcome
--   job:ID:failed      zset    failed rows
--   job:ID:crashes     hash    row -> count
--   job:ID:journal:ROW hash    path -> entry; job:ID:journals is the set of such rows
--   job:ID:asks:KIND   hash    ask -> packed {row, request}
--   job:ID:batched     hash    like attempts:RUNNER, for attempts in a provider batch
--   job:ID:unknown     hash    attempt of unknown cost -> its reservation
--   job:ID:tallies     hash    top-level row -> packed numbers and notes
--   job:ID:counters:G  hash    name -> count, for the groups models, steps, timeline, causes and those of records
--   job:ID:cached      list    the cache keys that it wrote
--   job:ID:records:T   hash    key -> value; job:ID:tables is the set of such tables

local FORMAT_VERSION = 2
local CLOSING_ROW, ROWS_MAP, CLOSING_MAP = -1, 'rows', 'closing'
local LASTING_COUNTS, PASSING_COUNTS = 'records', 'records until a retry'
local ROWS_OUT_PER_CALL = 3

local call, pack, unpacked = redis.call, cmsgpack.pack, cmsgpack.unpack
local prefix = ARGV[1]
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local operations = {}
local memory_full = false

-- What most operations touch is read once per commit, and written once at its end.
local jobs, maps, gates, series, news, as_written = {}, {}, {}, {}, {}, {}

-- Joining and hashing a name costs about as much as a small command, and a commit uses each name many times.
local job_keys = {}

local function job_key(id, part)
  if not part then return prefix .. 'job:' .. id end
  local keys = job_keys[id] or {}
  local key = keys[part] or prefix .. 'job:' .. id .. ':' .. part
  job_keys[id], keys[part] = keys, key
  return key
end

local function read_packed(key, field)
  local found = call('HGET', key, field)
  return found and unpacked(found)
end

-- The last page that starts at this row or before it. See pages.lua.
local function page_before(job_id, kind, row)
  local found = call('ZREVRANGEBYSCORE', job_key(job_id, 'pages:' .. kind), row, '-inf', 'LIMIT', 0, 1)[1]
  return found and unpacked(found)
end

local function described(failure)
  return type(failure) == 'table' and failure.err or tostring(failure)
end

-- `closing` is the time since which the closing row has been ready, and `closer` whether it is listed as such.
local function with_turn(job)
  if not job.turn then
    job.priority, job.concurrency, job.most_out, job.claimable, job.turn, job.closing, job.closer = 0, 0, 0, 0, 0, 0, 0
  end
  return job
end

local function get_job(id)
  if jobs[id] == nil then
    as_written[id] = call('GET', job_key(id))
    jobs[id] = as_written[id] and with_turn(unpacked(as_written[id]))
  end
  return jobs[id]
end

-- Members with equal scores are ordered as text, which puts the oldest job first.
local function place_of(job)
  return string.format('%017.6f %s', job.created, job.id)
end

local function job_at(place)
  return string.sub(place, 19)
end

local function present_turn()
  return tonumber(call('GET', prefix .. 'present-turn')) or 0
end

local function claimable(job)
  local ready = job.status == 'running' and job.ready - (job.closing > 0 and 1 or 0) or 0
  local own = ROWS_OUT_PER_CALL * job.concurrency
  local most_out = own > 0 and job.most_out > 0 and math.min(own, job.most_out) or own + job.most_out
  local room = most_out > 0 and most_out - job.running or ready
  return room >= math.min(ready, most_out / 4) and math.min(ready, room) or 0
end

-- Bring the lists of what can be claimed up to date with a job.
local function schedule(job)
  local rows, closer = claimable(job), job.status == 'running' and job.closing > 0 and 1 or 0
  if rows > 0 then
    if job.claimable == 0 or job.turn == 0 then job.turn = math.max(job.turn, present_turn() + 1 / 2 ^ job.priority) end
    call('ZADD', prefix .. 'turns', job.turn, place_of(job))
  elseif job.claimable > 0 then
    call('ZREM', prefix .. 'turns', place_of(job))
  end
  if rows ~= job.claimable and call('INCRBY', prefix .. 'claimable', rows - job.claimable) == 0 then
    call('DEL', prefix .. 'claimable')
  end
  if closer > job.closer then call('ZADD', prefix .. 'closing', 0, place_of(job)) end
  if closer < job.closer then call('ZREM', prefix .. 'closing', place_of(job)) end
  job.claimable, job.closer = rows, closer
end

local function ring(job_id)
  call('ZADD', prefix .. 'alarms', now, job_id)
end

local function maps_of(job)
  maps[job.id] = maps[job.id] or {}
  return maps[job.id]
end

local function get_map(job, id)
  local known = maps_of(job)
  if known[id] == nil then known[id] = read_packed(job_key(job.id, 'maps'), id) end
  return known[id]
end

local function get_gate(key)
  gates[key] = gates[key] or read_packed(prefix .. 'gates', key) or {
    in_flight = 0, opens = 0, accepted = 0, mark = 0, marked = 0, old_mark = 0, old_marked = 0,
    accepted_then = 0, slowed = 0, rate = 0, is_measured = 0, strays = 0, unpaced_until = 0,
  }
  return gates[key]
end

-- The states of the running rows that this commit has read, by job and row.
local states = {}

local function states_of(job_id)
  states[job_id] = states[job_id] or {}
  return states[job_id]
end

-- The claim's job and the row's state, if the claim still holds.
local function holder(claim)
  local known = states_of(claim.job)
  local state = known[claim.row] or read_packed(job_key(claim.job, 'running'), claim.row)
  known[claim.row] = state
  if state and state[2] == claim.runner and state[3] == claim.token then return get_job(claim.job), state end
end

-- One command for each thousand of `items`, since Lua cannot pass many more arguments. Gives what they list.
local function call_with(command, key, items)
  local found = {}
  for first = 1, #items, 1000 do
    local part = call(command, key, unpack(items, first, math.min(first + 999, #items)))
    for at, value in ipairs(type(part) == 'table' and part or {}) do found[first + at - 1] = value end
  end
  return found
end

local function between(start, stop)
  local rows = {}
  for row = start, stop - 1 do rows[#rows + 1] = row end
  return rows
end

-- A retry can make an ended job unfinished again, beside a later one with its fingerprint.
local function unfinished_with(fingerprint)
  return string.gmatch(call('HGET', prefix .. 'fingerprints', fingerprint) or '', '%S+')
end

local function list_fingerprint(job, is_unfinished)
  local ids, key = {is_unfinished and job.id or nil}, prefix .. 'fingerprints'
  for id in unfinished_with(job.fingerprint) do
    if id ~= job.id then ids[#ids + 1] = id end
  end
  if #ids > 0 then call('HSET', key, job.fingerprint, table.concat(ids, ' ')) else call('HDEL', key, job.fingerprint) end
end

local function set_status(job, status, kind, reason)
  job.status, job.reason_kind, job.reason = status, kind or '', reason or ''
  if status == 'running' or status == 'paused' then
    job.finished = 0
    call('ZREM', prefix .. 'finished', job.id)
    list_fingerprint(job, true)
  end
  if status == 'running' then
    job.recent = ''
    call('SADD', prefix .. 'running', job.id)
  else
    call('SREM', prefix .. 'running', job.id)
    call('HSET', prefix .. 'records:notices', job.id, now)
    if status ~= 'paused' then
      job.finished = now
      call('ZADD', prefix .. 'finished', now, job.id)
      list_fingerprint(job, false)
    end
  end
  news[job.id] = true
end

local function pause_if_full(job)
  if memory_full and job.status == 'running' then set_status(job, 'paused', 'store-full') end
  return memory_full
end

local function add_numbers(job, group, label, numbers)
  local name = job.id .. ' ' .. group .. ' ' .. label
  local sums = series[name]
  if not sums then
    series[name] = {job = job.id, group = group, label = label, unpack(numbers)}
  else
    for at, number in ipairs(numbers) do sums[at] = sums[at] + number end
  end
end

local function flush_counters()
  for _, sums in pairs(series) do
    for at, sum in ipairs(sums) do
      if sum ~= 0 and jobs[sums.job] then
        local key = job_key(sums.job, 'counters:' .. sums.group)
        -- A total that cannot be added to, being damaged or too large, must not undo the rest of the commit.
        redis.pcall('HINCRBY', key, (at - 1) .. ' ' .. sums.label, string.format('%.0f', sum))
      end
    end
  end
  series = {}
end

local function write_job(job)
  local is_still = job.ready + job.running == 0
  if job.status == 'running' and job.tool_asks > 0 and is_still and job.batch_asks == 0 then
    set_status(job, 'paused', 'tools')
  end
  schedule(job)
  -- Keys are packed in no set order, so the same bytes prove that nothing has changed, and other bytes nothing.
  local packed = pack(job)
  if packed ~= as_written[job.id] then
    call('SET', job_key(job.id), packed)
    if job.batch_asks > 0 and (is_still or job.status ~= 'running') then
      local before = as_written[job.id] and unpacked(as_written[job.id]) or {}
      for field, value in pairs(job) do
        if before[field] ~= value then ring(job.id) end
      end
    end
  end
  for map_id, map in pairs(maps_of(job)) do
    if map then call('HSET', job_key(job.id, 'maps'), map_id, pack(map)) end
  end
end

local flush_cache

local function flush()
  flush_cache()
  flush_counters()
  for _, job in pairs(jobs) do
    if job then write_job(job) end
  end
  for key, gate in pairs(gates) do
    gate.used = now
    call('HSET', prefix .. 'gates', key, pack(gate))
  end
  for message in pairs(news) do call('PUBLISH', ARGV[5], message) end
end

-- One page of a hash, each entry made into a list by `item`.
local function scan(key, cursor, item)
  local found = call('HSCAN', key, cursor == '' and 0 or cursor, 'COUNT', 500)
  local page = {}
  for at = 1, #found[2], 2 do page[#page + 1] = item(found[2][at], found[2][at + 1]) end
  return {found[1] == '0' and '' or found[1], page}
end

local function entries(key)
  local flat, at = call('HGETALL', key), -1
  return function()
    at = at + 2
    return flat[at], flat[at + 1]
  end
end
