-- Rows, maps, journals and asks.

local RECENT_ROWS, MOST_CAUSES = 100, 50

-- The newest range is claimed first, so nested work ends before more top-level rows begin.
local function make_ready(job, map_id, start, stop)
  call('LPUSH', job_key(job.id, 'ready'), pack({map_id, start, stop}))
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
    state[4] = 1
    call('HSET', job_key(job.id, 'running'), row, pack(state))
  end
end

local function reopen(job, map_id, map)
  local failed, last = job_key(job.id, 'failed'), map.first + map.size - 1
  for _, row in ipairs(call('ZREVRANGEBYSCORE', failed, last, map.first)) do
    call('HDEL', job_key(job.id, 'outcomes'), row)
    make_ready(job, map_id, tonumber(row), row + 1)
  end
  call('ZREMRANGEBYSCORE', failed, map.first, last)
  map.ended, map.failed, map.generation = map.ended - map.failed, 0, job.generation
end

-- Drop a row's journal and nested maps.
local function forget(job, row)
  if call('SREM', job_key(job.id, 'journals'), row) == 1 then call('UNLINK', job_key(job.id, 'journal:' .. row)) end
  local children = job.next_row > job.total and read_packed(job_key(job.id, 'children'), row)
  if not children then return end
  call('HDEL', job_key(job.id, 'children'), row)
  for _, map_id in ipairs(children) do
    local map = get_map(job, map_id)
    local last = map.first + map.size - 1
    for start = map.first, last, 1000 do
      local page = {}
      for child = start, math.min(start + 999, last) do
        page[#page + 1] = child
        if map.ended - map.failed < map.size then forget(job, child) end
      end
      for _, part in ipairs({'inputs', 'outcomes', 'waiting', 'crashes'}) do
        call('HDEL', job_key(job.id, part), unpack(page))
      end
    end
    call('ZREMRANGEBYSCORE', job_key(job.id, 'failed'), map.first, last)
    call('HDEL', job_key(job.id, 'maps'), map_id)
    call('HDEL', job_key(job.id, 'definitions'), map_id)
    maps_of(job)[map_id] = false
  end
end

function operations.put_rows(job_id, first, rows, claim)
  local job = get_job(job_id)
  if not job or #claim > 0 and not holder(claim) or pause_if_full(job) then return 0 end
  if job.status == 'staging' then call('ZADD', prefix .. 'staging', now, job_id) end
  local key = job_key(job_id, 'inputs')
  for at, body in ipairs(rows) do call('HSET', key, first + at - 1, body) end
  return 1
end

function operations.claim_rows(job_id, runner, token, count)
  local job, claimed = get_job(job_id), {}
  if not job or job.status ~= 'running' or not call('ZSCORE', prefix .. 'leases', runner) then return claimed end
  local ready, running, crashes = job_key(job_id, 'ready'), job_key(job_id, 'running'), job_key(job_id, 'crashes')
  local any_crashed = call('EXISTS', crashes) == 1
  while #claimed < count do
    local range = call('LPOP', ready)
    if not range then break end
    local map_id, start, stop = unpack(unpacked(range))
    local taken = stop
    if get_map(job, map_id) then
      taken = math.min(stop, start + count - #claimed)
      local state = pack({map_id, runner, token, 0})
      for row = start, taken - 1 do
        call('HSET', running, row, state)
        claimed[#claimed + 1] = {map_id, row, any_crashed and tonumber(call('HGET', crashes, row)) or 0}
      end
    end
    job.ready = job.ready - (taken - start)
    if taken < stop then call('LPUSH', ready, pack({map_id, taken, stop})) end
  end
  job.running = job.running + #claimed
  if #claimed > 0 then call('SADD', prefix .. 'claimed:' .. runner, job_id) end
  if #claimed > 0 and job.started == 0 then job.started = now end
  return claimed
end

function operations.load_rows(job_id, rows)
  local loaded, inputs = {}, job_key(job_id, 'inputs')
  for at, row in ipairs(rows) do
    loaded[at] = {call('HGET', inputs, row) or '', call('HGETALL', job_key(job_id, 'journal:' .. row))}
  end
  return loaded
end

local function journal_key(job_id, row)
  call('SADD', job_key(job_id, 'journals'), row)
  return job_key(job_id, 'journal:' .. row)
end

function operations.write_journal(claim, path, entry)
  if not holder(claim) then return 0 end
  call('HSET', journal_key(claim[1], claim[2]), path, entry)
  return 1
end

-- Save an entry without a claim: it replaces nothing, and is of no use to a row that has ended well.
local function add_to_journal(job, row, path, entry)
  if call('HEXISTS', job_key(job.id, 'outcomes'), row) == 0 or call('ZSCORE', job_key(job.id, 'failed'), row) then
    call('HSETNX', journal_key(job.id, row), path, entry)
  end
end

function operations.set_crashes(claim, crashes)
  if not holder(claim) then return 0 end
  local key = job_key(claim[1], 'crashes')
  if crashes > 0 then call('HSET', key, claim[2], crashes) else call('HDEL', key, claim[2]) end
  return 1
end

local function give_up(claim)
  local job, state = holder(claim)
  if not job then return end
  call('HDEL', job_key(job.id, 'running'), claim[2])
  job.running = job.running - 1
  local map = get_map(job, state[1])
  if not map then return forget(job, claim[2]) end
  return job, state[1], map, state[4]
end

function operations.park_row(claim, ready)
  local job, map_id, _, woken = give_up(claim)
  if not job then return 0 end
  if ready + woken > 0 then
    make_ready(job, map_id, claim[2], claim[2] + 1)
  else
    call('HSET', job_key(job.id, 'waiting'), claim[2], map_id)
  end
  return 1
end

local function records_key(job_id, name)
  return job_id == '' and prefix .. 'records:' .. name or job_key(job_id, 'records:' .. name)
end

local function count_row(job, cause, example)
  job.recent = string.sub(job.recent .. (cause == '' and '.' or 'x'), -RECENT_ROWS)
  if cause == '' then
    job.ok = job.ok + 1
    return
  end
  job.failed = job.failed + 1
  local examples = records_key(job.id, 'examples')
  if call('HEXISTS', examples, cause) == 0 and call('HLEN', examples) >= MOST_CAUSES then cause = 'other' end
  call('HSETNX', examples, cause, example)
  call('HINCRBY', job_key(job.id, 'counters:causes'), cause, 1)
  local rate, _, failures = job.max_failure_rate, string.gsub(job.recent, 'x', '')
  local mostly_failing = #job.recent == RECENT_ROWS and failures > rate * RECENT_ROWS
  -- Refusals come back sooner than answers, so a few among many calls in flight can fill the first hundred.
  if mostly_failing and job.failed > rate * job.in_flight and job.ok + job.failed < job.total
    and job.status == 'running' then
    set_status(job, 'paused', 'failures')
  end
end

function operations.end_row(claim, outcome, cause, example)
  local job, map_id, map = give_up(claim)
  if not job then return 0 end
  local row = claim[2]
  call('HSET', job_key(job.id, 'outcomes'), row, outcome)
  map.ended = map.ended + 1
  if cause ~= '' then
    map.failed = map.failed + 1
    call('ZADD', job_key(job.id, 'failed'), row, row)
  end
  if map_id == CLOSING_MAP then
    if job.status ~= 'cancelled' then set_status(job, cause == '' and 'succeeded' or 'failed') end
    return 1
  end
  if cause == '' then forget(job, row) end
  if map_id == ROWS_MAP then count_row(job, cause, example) end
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

function operations.open_map(claim, map_id, size, body)
  local job = holder(claim)
  if not job then return {} end
  local map = get_map(job, map_id)
  if not map then
    map = create_map(job, map_id, claim[2], job.next_row, size)
    job.next_row = job.next_row + size
    call('HSET', job_key(job.id, 'definitions'), map_id, body)
    local children = read_packed(job_key(job.id, 'children'), claim[2]) or {}
    children[#children + 1] = map_id
    call('HSET', job_key(job.id, 'children'), claim[2], pack(children))
  elseif map.generation < job.generation then
    reopen(job, map_id, map)
  end
  return {map.first, map.size, map.started, map.ended, map.failed}
end

function operations.start_map(claim, map_id)
  local job = holder(claim)
  local map = job and get_map(job, map_id)
  if not map then return 0 end
  if map.started == 0 then
    map.started = 1
    make_ready(job, map_id, map.first, map.first + map.size)
  end
  return 1
end

function operations.definition(job_id, map_id)
  local job = get_job(job_id)
  local map = job and get_map(job, map_id)
  return map and {map.first, call('HGET', job_key(job_id, 'definitions'), map_id)} or {}
end

function operations.outcomes(job_id, start, stop)
  local found, key = {}, job_key(job_id, 'outcomes')
  for row = start, stop - 1 do found[#found + 1] = call('HGET', key, row) or '' end
  return found
end

function operations.failed_rows(job_id, start, stop, count)
  local rows = call('ZRANGEBYSCORE', job_key(job_id, 'failed'), start, stop - 1, 'LIMIT', 0, count)
  for at, row in ipairs(rows) do rows[at] = tonumber(row) end
  return rows
end

function operations.ask(claim, kind, ask_id, request)
  local job = holder(claim)
  if not job then return 0 end
  if call('HEXISTS', job_key(job.id, 'journal:' .. claim[2]), '?' .. ask_id) == 0 then
    local added = call('HSETNX', job_key(job.id, 'asks:' .. kind), ask_id, pack({claim[2], request}))
    job[kind .. '_asks'] = job[kind .. '_asks'] + added
  end
  return 1
end

function operations.answer(job_id, kind, ask_id, entry)
  local job, key = get_job(job_id), job_key(job_id, 'asks:' .. kind)
  local ask = job and read_packed(key, ask_id)
  if not ask then return 0 end
  call('HDEL', key, ask_id)
  job[kind .. '_asks'] = job[kind .. '_asks'] - 1
  add_to_journal(job, ask[1], '?' .. ask_id, entry)
  wake(job, ask[1])
  news[job_id] = true
  return 1
end

function operations.asks(job_id, kind, cursor)
  return scan(job_key(job_id, 'asks:' .. kind), cursor, function(id, ask) return {id, unpack(unpacked(ask))} end)
end
