-- Rows, maps, journals and asks.

local RECENT_ROWS, MOST_CAUSES, ROWS_IN_A_ROUND, MORE_ROUNDS = 100, 50, 5000, 2

-- The newest range is claimed first, so nested work ends before more top-level rows begin.
local function make_ready(job, map_id, start, stop)
  if map_id == CLOSING_MAP then
    job.closing = now
  else
    call('LPUSH', job_key(job.id, 'ready'), pack({map_id, start, stop}))
  end
  job.ready = job.ready + stop - start
end

local function wake(job, row)
  local map_id = call('HGET', job_key(job.id, 'waiting'), row)
  if map_id then
    call('HDEL', job_key(job.id, 'waiting'), row)
    return make_ready(job, map_id, row, row + 1)
  end
  local state = read_packed(job_key(job.id, 'running'), row)
  if state then
    state[4], states_of(job.id)[row] = 1, nil
    call('HSET', job_key(job.id, 'running'), row, pack(state))
  end
end

-- Make a round of a map's failed rows ready again, the last first. Gives their number.
local function reopen(job, map_id, map)
  local failed, last = job_key(job.id, 'failed'), map.first + map.size - 1
  local rows = call('ZREVRANGEBYSCORE', failed, last, map.first, 'LIMIT', 0, ROWS_IN_A_ROUND)
  for _, row in ipairs(rows) do
    call('HDEL', job_key(job.id, 'outcomes'), row)
    make_ready(job, map_id, tonumber(row), row + 1)
  end
  if #rows > 0 then call('ZREMRANGEBYSCORE', failed, rows[#rows], last) end
  map.ended, map.failed = map.ended - #rows, map.failed - #rows
  if map.failed == 0 then map.generation = job.generation end
  return #rows
end

local forget
-- By job, whether any row may have a journal. In a job of one query a row, mostly none has.
local has_journals = {}

-- Remove a map's rows from the `keep`th on, and the map itself if none is left.
local function remove(job, map_id, keep)
  local map = get_map(job, map_id)
  if not map then return 0 end
  local first, last = map.first + keep, map.first + map.size - 1
  for start = first, last, 1000 do
    local page = {}
    for child = start, math.min(start + 999, last) do
      page[#page + 1] = child
      if map.failed > 0 or map.ended < map.size then forget(job, child) end
    end
    for _, part in ipairs({'inputs', 'outcomes', 'waiting', 'crashes'}) do
      call('HDEL', job_key(job.id, part), unpack(page))
    end
  end
  call('ZREMRANGEBYSCORE', job_key(job.id, 'failed'), first, last)
  if job.objects then call('ZREMRANGEBYSCORE', job_key(job.id, 'pages:inputs'), first, last) end
  map.size = keep
  if keep == 0 then
    call('HDEL', job_key(job.id, 'maps'), map_id)
    call('HDEL', job_key(job.id, 'definitions'), map_id)
    maps_of(job)[map_id] = false
  end
  return keep
end

-- Drop a row's journal and nested maps.
function forget(job, row)
  if has_journals[job.id] == nil then has_journals[job.id] = call('EXISTS', job_key(job.id, 'journals')) == 1 end
  if has_journals[job.id] and call('SREM', job_key(job.id, 'journals'), row) == 1 then
    call('UNLINK', job_key(job.id, 'journal:' .. row))
  end
  local children = job.next_row > job.total and read_packed(job_key(job.id, 'children'), row)
  if not children then return end
  call('HDEL', job_key(job.id, 'children'), row)
  for _, map_id in ipairs(children) do remove(job, map_id, 0) end
end

function operations.drop_map(a)
  local job = holder(a.claim)
  local map = job and get_map(job, a.map_id)
  return map and remove(job, a.map_id, math.max(0, map.size - ROWS_IN_A_ROUND)) or 0
end

function operations.put_rows(a)
  local job = get_job(a.job_id)
  if not job or a.claim and not holder(a.claim) or pause_if_full(job) then return 0 end
  if job.status == 'staging' then call('ZADD', prefix .. 'staging', now, a.job_id) end
  local fields = {}
  for at, body in ipairs(a.inputs) do fields[2 * at - 1], fields[2 * at] = a.first + at - 1, body end
  call_with('HSET', job_key(a.job_id, 'inputs'), fields)
  return 1
end

function operations.load_rows(a)
  local loaded, inputs = {}, call_with('HMGET', job_key(a.job_id, 'inputs'), a.rows)
  for at, has_journal in ipairs(call_with('SMISMEMBER', job_key(a.job_id, 'journals'), a.rows)) do
    loaded[at] = {inputs[at] or '', has_journal == 1 and call('HGETALL', job_key(a.job_id, 'journal:' .. a.rows[at])) or {}}
  end
  return loaded
end

local function journal_key(job_id, row)
  has_journals[job_id] = true
  call('SADD', job_key(job_id, 'journals'), row)
  return job_key(job_id, 'journal:' .. row)
end

function operations.write_journal(a)
  if not holder(a.claim) then return 0 end
  call('HSET', journal_key(a.claim.job, a.claim.row), a.path, a.entry)
  return 1
end

-- Save an entry without a claim: it replaces nothing, and is of no use to a row that has ended well.
local function add_to_journal(job, row, path, entry)
  if call('HEXISTS', job_key(job.id, 'outcomes'), row) == 0 or call('ZSCORE', job_key(job.id, 'failed'), row) then
    return call('HSETNX', journal_key(job.id, row), path, entry)
  end
end

function operations.set_crashes(a)
  if not holder(a.claim) then return 0 end
  local key = job_key(a.claim.job, 'crashes')
  if a.crashes > 0 then call('HSET', key, a.claim.row, a.crashes) else call('HDEL', key, a.claim.row) end
  return 1
end

local function give_up(claim)
  local job, state = holder(claim)
  if not job then return end
  call('HDEL', job_key(job.id, 'running'), claim.row)
  job.running, states[job.id][claim.row] = job.running - 1, nil
  if job.running == 0 then call('SREM', prefix .. 'claimed:' .. claim.runner, job.id) end
  local map = get_map(job, state[1])
  if not map then return forget(job, claim.row) end
  return job, state[1], map, state[4]
end

function operations.park_row(a)
  local job, map_id, _, woken = give_up(a.claim)
  if not job then return 0 end
  if a.ready or woken > 0 then
    make_ready(job, map_id, a.claim.row, a.claim.row + 1)
  else
    call('HSET', job_key(job.id, 'waiting'), a.claim.row, map_id)
  end
  return 1
end

local function records_key(job_id, name)
  return job_id == '' and prefix .. 'records:' .. name or job_key(job_id, 'records:' .. name)
end

local function judge(job, map, failures, cause, example)
  job.recent = string.sub(job.recent .. (failures > 0 and 'x' or '.'), -RECENT_ROWS)
  if failures == 0 then return end
  local examples = records_key(job.id, 'examples')
  if call('HEXISTS', examples, cause) == 0 and call('HLEN', examples) >= MOST_CAUSES then cause = 'other' end
  call('HSETNX', examples, cause, example)
  call('HINCRBY', job_key(job.id, 'counters:causes'), cause, failures)
  local rate, _, recently = job.max_failure_rate, string.gsub(job.recent, 'x', '')
  local mostly_failing = #job.recent == RECENT_ROWS and recently > rate * RECENT_ROWS
  -- Refusals come back sooner than answers, so a few among many calls in flight can fill the first hundred.
  if mostly_failing and map.failed > rate * job.in_flight and map.ended < map.size and job.status == 'running' then
    set_status(job, 'paused', 'failures')
  end
end

function operations.end_row(a)
  local job, map_id, map = give_up(a.claim)
  if not job then return 0 end
  local row = a.claim.row
  call('HSET', job_key(job.id, 'outcomes'), row, a.outcome)
  map.ended = map.ended + 1
  if a.cause ~= '' then
    map.failed = map.failed + 1
    call('ZADD', job_key(job.id, 'failed'), row, row)
  end
  if map_id == CLOSING_MAP then
    if job.status ~= 'cancelled' then set_status(job, a.cause == '' and 'succeeded' or 'failed') end
    return 1
  end
  if a.cause == '' then forget(job, row) end
  local progress, failed = a.progress, a.cause ~= '' and 1 or 0
  if map_id == ROWS_MAP then job.ok, job.failed = job.ok + 1 - failed, job.failed + failed end
  for _, count in ipairs(progress and progress.counts or {}) do
    add_numbers(job, progress.is_lasting and LASTING_COUNTS or PASSING_COUNTS, count.label, count.numbers)
  end
  if map_id == ROWS_MAP or progress then judge(job, map, progress and progress.failures or failed, a.cause, a.example) end
  if map.ended == map.size then wake(job, map.parent) end
  return 1
end

local function create_map(job, map_id, parent, first, size)
  local map = {parent = parent, first = first, size = size, generation = job.generation}
  map.started, map.ended, map.failed = 0, 0, 0
  maps_of(job)[map_id] = map
  return map
end

local function start_closing_row(job)
  call('HSET', job_key(job.id, 'waiting'), CLOSING_ROW, CLOSING_MAP)
  if job.ok + job.failed == job.total then wake(job, CLOSING_ROW) end
end

function operations.open_map(a)
  local job = holder(a.claim)
  if not job then return {} end
  local map = get_map(job, a.map_id)
  if not map then
    local reserved, member = job_key(job.id, 'reserved'), pack({a.map_id, a.size})
    local first = tonumber(call('ZSCORE', reserved, member))
    if first then call('ZREM', reserved, member) end
    map = create_map(job, a.map_id, a.claim.row, first or job.next_row, a.size)
    job.next_row, job.free_from = job.next_row + (first and 0 or a.size), nil
    call('HSET', job_key(job.id, 'definitions'), a.map_id, a.body)
    local children = read_packed(job_key(job.id, 'children'), a.claim.row) or {}
    children[#children + 1] = a.map_id
    call('HSET', job_key(job.id, 'children'), a.claim.row, pack(children))
  elseif map.generation < job.generation then
    reopen(job, a.map_id, map)
    if map.failed > 0 then return MORE_ROUNDS end
  end
  return {map.first, map.size, map.started, map.ended, map.failed}
end

function operations.start_map(a)
  local job = holder(a.claim)
  local map = job and get_map(job, a.map_id)
  if not map then return 0 end
  if map.started == 0 then
    map.started = 1
    make_ready(job, a.map_id, map.first, map.first + map.size)
  end
  return 1
end

function operations.definition(a)
  local job = get_job(a.job_id)
  local map = job and get_map(job, a.map_id)
  return map and {map.first, call('HGET', job_key(a.job_id, 'definitions'), a.map_id)} or {}
end

function operations.outcomes_at(a)
  local found = call_with('HMGET', job_key(a.job_id, 'outcomes'), a.rows)
  for at = 1, #a.rows do found[at] = found[at] or '' end
  return found
end

function operations.outcomes(a)
  return operations.outcomes_at({job_id = a.job_id, rows = between(a.start, a.stop)})
end

function operations.failed_rows(a)
  local rows = call('ZRANGEBYSCORE', job_key(a.job_id, 'failed'), a.start, a.stop - 1, 'LIMIT', 0, a.count)
  for at, row in ipairs(rows) do rows[at] = tonumber(row) end
  return rows
end

function operations.ask(a)
  local job = holder(a.claim)
  if not job then return 0 end
  if call('HEXISTS', job_key(job.id, 'journal:' .. a.claim.row), '?' .. a.ask_id) == 0 then
    local added = call('HSETNX', job_key(job.id, 'asks:' .. a.kind), a.ask_id, pack({a.claim.row, a.request}))
    job[a.kind .. '_asks'] = job[a.kind .. '_asks'] + added
  end
  return 1
end

function operations.answer(a)
  local job, key = get_job(a.job_id), job_key(a.job_id, 'asks:' .. a.kind)
  local ask = job and read_packed(key, a.ask_id)
  if not ask then return 0 end
  call('HDEL', key, a.ask_id)
  job[a.kind .. '_asks'] = job[a.kind .. '_asks'] - 1
  add_to_journal(job, ask[1], '?' .. a.ask_id, a.entry)
  wake(job, ask[1])
  news[a.job_id] = true
  return 1
end

function operations.asks(a)
  return scan(job_key(a.job_id, 'asks:' .. a.kind), a.cursor, function(id, ask) return {id, unpack(unpacked(ask))} end)
end
