-- The store's operations. These files are joined into one script, and one call of it is one group commit.
-- Format version 1. Every key starts with the namespace and a colon. "Packed" means MessagePack.
--
--   format             string  the format version
--   jobs               zset    sealed job -> time created
--   running            set     jobs whose status is running
--   staging, finished  zset    job -> time last heard from, or ended
--   fingerprints       hash    fingerprint -> unfinished job
--   leases             zset    runner -> time at which its lease ends
--   reports            hash    runner -> its latest report
--   pulse, calm        string  when leases were last tended; until when none is reclaimed
--   attempts:RUNNER    hash    attempt in flight -> packed {job, top, model, reserve, permits}
--   claimed:RUNNER     set     the jobs whose rows it has claimed
--   gates              hash    key -> the packed gate
--   cache              hash    key -> job, a space, the reply
--   cache:age          zset    key -> time saved
--   cache:bytes        string  the cache's size
--   records:TABLE      hash    key -> value
--   turn:DUTY          string  its holder; expires
--   receipt:WRITER     hash    a process's last commit number and results; expires
--   job:ID             string  the packed job
--   job:ID:definitions hash    map -> its workflow and shared arguments ("rows": the job's spec)
--   job:ID:maps        hash    map -> packed {parent, first, size, generation, started, ended, failed}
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
--   job:ID:counters:G  hash    name -> count, for the groups models, timeline and causes
--   job:ID:cached      list    the cache keys that it wrote
--   job:ID:slices      hash    slice on the queue -> packed {size, time sent}
--   job:ID:records:T   hash    key -> value; job:ID:tables is the set of such tables

local FORMAT_VERSION = 1
local CLOSING_ROW, ROWS_MAP, CLOSING_MAP = -1, 'rows', 'closing'

local call, pack, unpacked = redis.call, cmsgpack.pack, cmsgpack.unpack
local prefix = ARGV[1]
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local operations = {}
local memory_full = false

-- What most operations touch is read once per commit, and written once at its end.
local jobs, maps, gates, series, news = {}, {}, {}, {}, {}

local function job_key(id, part)
  return prefix .. 'job:' .. id .. (part and ':' .. part or '')
end

local function read_packed(key, field)
  local found = call('HGET', key, field)
  return found and unpacked(found)
end

local function get_job(id)
  if jobs[id] == nil then
    local found = call('GET', job_key(id))
    jobs[id] = found and unpacked(found)
  end
  return jobs[id]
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

-- The claim's job and the row's state, if the claim {job, row, runner, token} still holds.
local function holder(claim)
  local state = read_packed(job_key(claim[1], 'running'), claim[2])
  if state and state[2] == claim[3] and state[3] == claim[4] then return get_job(claim[1]), state end
end

local function set_status(job, status, kind, reason)
  job.status, job.reason_kind, job.reason = status, kind or '', reason or ''
  if status == 'running' then
    job.recent, job.finished = '', 0
    call('SADD', prefix .. 'running', job.id)
    call('ZREM', prefix .. 'finished', job.id)
    call('HSETNX', prefix .. 'fingerprints', job.fingerprint, job.id)
  else
    call('SREM', prefix .. 'running', job.id)
    call('UNLINK', job_key(job.id, 'slices'))
    call('HSET', prefix .. 'records:notices', job.id, now)
    if status ~= 'paused' then
      job.finished = now
      call('ZADD', prefix .. 'finished', now, job.id)
      if call('HGET', prefix .. 'fingerprints', job.fingerprint) == job.id then
        call('HDEL', prefix .. 'fingerprints', job.fingerprint)
      end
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
        call('HINCRBY', key, (at - 1) .. ' ' .. sums.label, string.format('%.0f', sum))
      end
    end
  end
  series = {}
end

local function flush()
  flush_counters()
  for id, job in pairs(jobs) do
    if job then
      if job.status == 'running' and job.tool_asks > 0 and job.ready + job.running + job.batch_asks == 0 then
        set_status(job, 'paused', 'tools')
      end
      call('SET', job_key(id), pack(job))
      for map_id, map in pairs(maps_of(job)) do
        if map then call('HSET', job_key(id, 'maps'), map_id, pack(map)) end
      end
    end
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
