-- Leases and turns. All times are Redis's own, so workers' clocks do not matter.

local SUSPECT_CRASHES = 2

-- If nobody has tended the leases for a while, Redis may have been away, and their owners unable to renew them.
local function tend(lease_seconds)
  local last = tonumber(call('GET', prefix .. 'pulse'))
  if not last or now - last > lease_seconds / 2 then call('SET', prefix .. 'calm', now + lease_seconds) end
  call('SET', prefix .. 'pulse', now)
end

function operations.renew_lease(a)
  tend(a.seconds)
  if not a.new and not call('ZSCORE', prefix .. 'leases', a.runner) then return 0 end
  call('ZADD', prefix .. 'leases', now + a.seconds, a.runner)
  call('HSET', prefix .. 'reports', a.runner, a.report)
  return 1
end

local function release_rows(job, runner, crashed)
  local running, crashes, held = job_key(job.id, 'running'), job_key(job.id, 'crashes'), {}
  for row, packed in entries(running) do
    local state = unpacked(packed)
    if state[2] == runner then held[#held + 1] = {tonumber(row), state[1]} end
  end
  states[job.id] = nil
  table.sort(held, function(a, b) return a[1] > b[1] end)
  for _, pair in ipairs(held) do
    local row, map_id = unpack(pair)
    call('HDEL', running, row)
    job.running, news[job.id] = job.running - 1, true
    make_ready(job, map_id, row, row + 1)
    if crashed and (tonumber(call('HGET', crashes, row)) or 0) < SUSPECT_CRASHES then call('HINCRBY', crashes, row, 1) end
  end
end

function operations.release_lease(a)
  local key = attempts_key('', a.runner)
  for _, id in ipairs(call('HKEYS', key)) do lose_attempt(key, id, 'unknown: its process stopped') end
  for _, job_id in ipairs(call('SMEMBERS', prefix .. 'claimed:' .. a.runner)) do
    local job = get_job(job_id)
    if job then release_rows(job, a.runner, a.crashed) end
  end
  call('DEL', prefix .. 'claimed:' .. a.runner)
  call('ZREM', prefix .. 'leases', a.runner)
  call('HDEL', prefix .. 'reports', a.runner)
  return 1
end

-- The runner's rows stay out of others' reach until its lease is released, but no claim on them holds.
function operations.void_claims(a)
  for _, job_id in ipairs(call('SMEMBERS', prefix .. 'claimed:' .. a.runner)) do
    local running = job_key(job_id, 'running')
    states[job_id] = nil
    for row, packed in entries(running) do
      local state = unpacked(packed)
      if state[2] == a.runner then call('HSET', running, row, pack({state[1], a.runner, -1, 0})) end
    end
  end
  return 1
end

function operations.reap(a)
  tend(a.seconds)
  if now < (tonumber(call('GET', prefix .. 'calm')) or 0) then return 0 end
  local dead = call('ZRANGEBYSCORE', prefix .. 'leases', '-inf', now)
  for _, runner in ipairs(dead) do operations.release_lease({runner = runner, crashed = true}) end
  return #dead
end

function operations.runners()
  local reports = {}
  for at, runner in ipairs(call('ZRANGEBYSCORE', prefix .. 'leases', now, '+inf')) do
    reports[at] = call('HGET', prefix .. 'reports', runner)
  end
  return reports
end

function operations.take_turn(a)
  local key = prefix .. 'turn:' .. a.duty
  local present = call('GET', key)
  if present and present ~= a.holder then return 0 end
  if a.seconds > 0 then call('SET', key, a.holder, 'PX', math.ceil(a.seconds * 1000)) else call('DEL', key) end
  return 1
end
