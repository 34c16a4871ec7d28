-- Which job's rows are claimed next, and when a job's batches need tending. The reasons are in ../sqlite/claims.py.

-- Gives up to `count` rows, and what is left of `room` bytes. The row that uses it up is the last.
local function take_ready(job, count, room)
  local ready, inputs, taken = job_key(job.id, 'ready'), job_key(job.id, 'inputs'), {}
  while #taken < count and room > 0 do
    local range = call('LPOP', ready)
    if not range then break end
    local map_id, start, stop = unpack(unpacked(range))
    local row = stop
    if get_map(job, map_id) then
      row = start
      local page
      while row < stop and #taken < count and room > 0 do
        taken[#taken + 1] = {map_id = map_id, row = row}
        if job.objects and not (page and row < page[1] + page[2]) then
          page = page_before(job.id, 'inputs', row)
        end
        row, room = row + 1, room - (page and row < page[1] + page[2] and page[3] or call('HSTRLEN', inputs, row))
      end
    end
    job.ready = job.ready - (row - start)
    if row < stop then call('LPUSH', ready, pack({map_id, row, stop})) end
  end
  return taken, room
end

function operations.claim_rows(a)
  local claimed = {}
  if not call('ZSCORE', prefix .. 'leases', a.runner) or is_being_repaired() then return claimed end

  local function hand_out(job, rows)
    local running, crashes = job_key(job.id, 'running'), job_key(job.id, 'crashes')
    local any_crashed, fields, packed = call('EXISTS', crashes) == 1, {}, {}
    for _, each in ipairs(rows) do
      packed[each.map_id] = packed[each.map_id] or pack({each.map_id, a.runner, a.token, 0})
      fields[#fields + 1] = each.row
      fields[#fields + 1] = packed[each.map_id]
      local crashed = any_crashed and tonumber(call('HGET', crashes, each.row)) or 0
      claimed[#claimed + 1] = {job.id, each.map_id, each.row, crashed}
    end
    call_with('HSET', running, fields)
    job.running = job.running + #rows
    if #rows > 0 then call('SADD', prefix .. 'claimed:' .. a.runner, job.id) end
    if #rows > 0 and job.started == 0 then job.started = now end
  end

  -- A job whose keys someone has damaged must not stand in the way of those behind it.
  local function serve(id, work)
    local job = get_job(id)
    local ok, failure = pcall(work, job)
    if not ok then set_status(job, 'paused', 'store', 'Its keys in Redis are damaged: ' .. described(failure)) end
    schedule(job)
  end

  for _, job in pairs(jobs) do
    if job then schedule(job) end
  end
  for _, place in ipairs(a.closing > 0 and call('ZRANGE', prefix .. 'closing', 0, a.closing - 1) or {}) do
    serve(job_at(place), function(job)
      job.closing, job.ready = 0, job.ready - 1
      hand_out(job, {{map_id = CLOSING_MAP, row = CLOSING_ROW}})
    end)
  end

  local count, room = a.count, a.most_bytes
  local portion = math.ceil(count / math.max(1, math.min(count, call('ZCARD', prefix .. 'turns'))))
  while count > 0 and room > 0 do
    local place, progress = call('ZRANGE', prefix .. 'turns', 0, 0)[1], true
    if not place then break end
    serve(job_at(place), function(job)
      if job.turn > present_turn() then call('SET', prefix .. 'present-turn', job.turn) end
      job.most_out = a.most_out
      local ready, rows = job.ready
      rows, room = take_ready(job, math.min(count, portion, claimable(job)), room)
      hand_out(job, rows)
      count, job.turn = count - #rows, job.turn + #rows / 2 ^ job.priority
      progress = job.ready < ready or claimable(job) == 0
    end)
    if not progress then break end
  end
  return claimed
end

function operations.alarms()
  local flat, due = call('ZRANGEBYSCORE', prefix .. 'alarms', '-inf', now, 'WITHSCORES', 'LIMIT', 0, 1000), {}
  for at = 1, #flat, 2 do due[#due + 1] = {flat[at], tonumber(flat[at + 1])} end
  return due
end

function operations.reset_alarm(a)
  local key = prefix .. 'alarms'
  if tonumber(call('ZSCORE', key, a.job_id)) ~= a.due then return 0 end
  if a.seconds > 0 then call('ZADD', key, now + a.seconds, a.job_id) else call('ZREM', key, a.job_id) end
  return 1
end
