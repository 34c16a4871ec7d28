-- Attempts, usage and the cache.

local NO_BUDGET, UNPRICED = -1, -1
local CACHE_ENTRY_OVERHEAD = 250

local function attempts_key(job_id, runner)
  return runner == '' and job_key(job_id, 'batched') or prefix .. 'attempts:' .. runner
end

local function add_to_tally(job, top, numbers, note)
  local key = job_key(job.id, 'tallies')
  local tally = read_packed(key, top)
  if tally then
    for at, number in ipairs(numbers) do tally[at] = tally[at] + number end
  else
    tally = {unpack(numbers)}
  end
  tally[13] = string.sub((tally[13] or '') .. '\n' .. note, -1000)
  call('HSET', key, top, pack(tally))
end

local function bill(job, attempt, numbers, note)
  add_numbers(job, 'models', attempt.model, numbers)
  if attempt.step ~= '' then add_numbers(job, 'steps', attempt.step, numbers) end
  local count = 1 + #attempt.sharers
  if count == 1 then return add_to_tally(job, attempt.top, numbers, note) end
  for at = 0, count - 1 do
    -- Each is unpriced if the whole is. The attempt itself, known or not, is the first one's.
    local share = {}
    for field, number in ipairs(numbers) do
      local part = math.floor(number / count) + (at < number % count and 1 or 0)
      share[field] = field <= 6 and part or (field == 7 or at == 0) and number or 0
    end
    add_to_tally(job, attempt.sharers[at] or attempt.top, share, note)
  end
end

local function cache_entry(key)
  local found = call('HGET', prefix .. 'cache', key)
  if not found then return end
  local space = string.find(found, ' ', 1, true)
  return string.sub(found, 1, space - 1), string.sub(found, space + 1)
end

local function uncache(key)
  local size = call('HSTRLEN', prefix .. 'cache', key)
  call('ZREM', prefix .. 'cache:age', key)
  call('HDEL', prefix .. 'cache', key)
  local left = call('DECRBY', prefix .. 'cache:bytes', size > 0 and size + CACHE_ENTRY_OVERHEAD or 0)
  if left <= 0 then call('DEL', prefix .. 'cache:bytes') end
  return left
end

local function cached_for(job_id, key)
  local writer, reply = cache_entry(key)
  return writer ~= job_id and reply or ''
end

function operations.get_cached(a)
  return cached_for(a.job_id, a.key)
end

-- What this commit has added to the cache, whose books are kept once for all of it.
local newly_cached

function flush_cache()
  local added = newly_cached
  if not added then return end
  newly_cached = nil
  call_with('ZADD', prefix .. 'cache:age', added.ages)
  for job_id, keys in pairs(added.keys) do call_with('RPUSH', job_key(job_id, 'cached'), keys) end
  local size = call('INCRBY', prefix .. 'cache:bytes', added.bytes)
  while size > added.most_bytes do
    local oldest = call('ZRANGE', prefix .. 'cache:age', 0, 0)[1]
    size = oldest and uncache(oldest) or 0
  end
end

function operations.put_cached(a)
  if memory_full or not get_job(a.job_id) then return 1 end
  local entry = a.job_id .. ' ' .. a.reply
  if call('HSETNX', prefix .. 'cache', a.key, entry) == 0 then
    flush_cache()
    uncache(a.key)
    call('HSET', prefix .. 'cache', a.key, entry)
  end
  local added = newly_cached or {ages = {}, keys = {}, bytes = 0, now = string.format('%.6f', now)}
  local ages, keys = added.ages, added.keys[a.job_id] or {}
  ages[#ages + 1], ages[#ages + 2], keys[#keys + 1] = added.now, a.key, a.key
  added.keys[a.job_id], added.bytes, added.most_bytes = keys, added.bytes + #entry + CACHE_ENTRY_OVERHEAD, a.most_bytes
  newly_cached = added
  return 1
end

function operations.clear_cache()
  flush_cache()
  local count = call('HLEN', prefix .. 'cache')
  call('UNLINK', prefix .. 'cache', prefix .. 'cache:age', prefix .. 'cache:bytes')
  return count
end

function operations.record_hit(a)
  if operations.write_journal(a) == 0 then return 0 end
  local numbers = {0, 0, 0, 0, 0, 0, 0, 0, 0, a.counts[1], a.counts[2], 1}
  bill(get_job(a.claim.job), a.attempt, numbers, 'cached')
  return 1
end

function operations.begin_attempt(a)
  local job = a.claim.runner == '' and get_job(a.claim.job) or holder(a.claim)
  if not job or job.status ~= 'running' or pause_if_full(job) then return {STOPPED, 0, ''} end
  if job.revision ~= a.revision then return {CHANGED, 0, ''} end
  local cached = a.cache_key ~= '' and cached_for(job.id, a.cache_key) or ''
  if cached ~= '' then return {CACHED, 0, cached} end
  local id, top, model, reserve = a.attempt.id, a.attempt.top, a.attempt.model, a.attempt.reserve
  if job.budget ~= NO_BUDGET and job.spent + job.reserved + reserve > job.budget then
    if job.in_flight > 0 then
      job.wanted = true
      return {OVER_BUDGET, 0, ''}
    end
    set_status(job, 'paused', 'budget', string.format('%.0f', reserve))
    return {STOPPED, 0, ''}
  end
  local verdict, amount, permits = pass_gates(a.gates)
  local key = attempts_key(job.id, a.claim.runner)
  if permits and call('HSETNX', key, id, pack({job.id, top, model, reserve, permits})) == 1 then
    job.in_flight, job.reserved = job.in_flight + 1, job.reserved + reserve
  end
  return {verdict, amount, ''}
end

local function tell_waiters(wanted_thing)
  if wanted_thing.wanted then wanted_thing.wanted, news[''] = nil, true end
end

-- Take an attempt off the list of those in flight, and free its permits.
local function land(key, id)
  local listed = read_packed(key, id)
  if not listed then return end
  call('HDEL', key, id)
  local job = get_job(listed[1])
  for _, permit in ipairs(listed[5]) do
    if gates[permit] or call('HEXISTS', prefix .. 'gates', permit) == 1 then
      local state = get_gate(permit)
      state.in_flight = math.max(0, state.in_flight - 1)
      tell_waiters(state)
    end
  end
  if job then
    job.in_flight = job.in_flight - 1
    tell_waiters(job)
  end
  return listed, job
end

-- An unknown attempt keeps its reservation, because it may have been billed.
local function mark_unknown(job, id, top, model, reserve, note)
  call('HSET', job_key(job.id, 'unknown'), id, string.format('%.0f', reserve))
  job.unknown = job.unknown + 1
  bill(job, {top = top, model = model, step = '', sharers = {}}, {0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0}, note)
end

local function lose_attempt(key, id, note)
  local listed, job = land(key, id)
  if job then mark_unknown(job, id, listed[2], listed[3], listed[4], note) end
end

-- For an attempt that was admitted by a commit which Redis has since forgotten.
function operations.relist_attempt(a)
  local job = get_job(a.claim.job)
  if job then
    job.reserved = job.reserved + a.attempt.reserve
    mark_unknown(job, a.attempt.id, a.attempt.top, a.attempt.model, a.attempt.reserve, 'unknown: Redis lost its record')
  end
  return 1
end

function operations.settle_attempt(a)
  local job, key, id = get_job(a.claim.job), attempts_key(a.claim.job, a.claim.runner), a.attempt.id
  if not job or #a.counts == 0 then lose_attempt(key, id, a.note) end
  if not job then return 0 end
  local counts = a.counts
  if #counts > 0 then
    local listed, was_unknown = land(key, id), 0
    local reserve = listed and listed[4] or call('HGET', job_key(job.id, 'unknown'), id)
    if not reserve then return 0 end
    if not listed then was_unknown = call('HDEL', job_key(job.id, 'unknown'), id) end
    local paid = math.max(a.cost, 0)
    job.unknown, job.reserved, job.spent = job.unknown - was_unknown, job.reserved - reserve, job.spent + paid
    local numbers = {counts[1], counts[2], counts[3], counts[4], counts[5], paid, a.cost == UNPRICED and 1 or 0,
                     1 - was_unknown, -was_unknown, 0, 0, 0}
    bill(job, a.attempt, numbers, a.note)
    add_numbers(job, 'timeline', math.floor(now / 10) * 10, {1, counts[1] + counts[2], paid})
  end
  for _, correction in ipairs(a.corrections) do
    local state = get_gate(correction.key)
    state.opens = state.opens + correction.seconds
  end
  if a.path ~= '' and not (a.is_last and holder(a.claim)) and operations.write_journal(a) == 0 then
    add_to_journal(job, a.claim.row, a.path, a.entry)
  end
  return 1
end

function operations.tallies(a)
  local found = call_with('HMGET', job_key(a.job_id, 'tallies'), between(a.start, a.stop))
  for at = 1, a.stop - a.start do found[at] = found[at] and unpacked(found[at]) or {} end
  return found
end

function operations.counters(a)
  flush_counters()
  return call('HGETALL', job_key(a.job_id, 'counters:' .. a.group))
end
