-- The window of slices on the queue, for all jobs together. Only a cluster has one.

-- The callback of the chord that ended a job's rows is given this long to come for its closing row.
local CALLBACK_SECONDS = 0.1
local COLLECTOR = 'collector'

-- Add slices while there are rows to claim that no queued slice stands for. Gives their sizes, then whether closing
-- rows are ready, and whether they need a collector sent for them because no chord has brought one.
function operations.offer_slices(a)
  local key, window, sizes, queued = prefix .. 'slices', a.window, {}, 0
  for _, job in pairs(jobs) do
    if job then schedule(job) end
  end
  if memory_full then
    for _, id in ipairs(call('SRANDMEMBER', prefix .. 'running', 100)) do pause_if_full(get_job(id)) end
    return {sizes, 0, 0}
  end
  if is_being_repaired() then return {sizes, 0, 0} end
  for _, slice in entries(key) do queued = queued + unpacked(slice)[1] end
  local rows = tonumber(call('GET', prefix .. 'claimable')) or 0
  local count = math.min(rows, window.most_queued) - queued
  -- Wait for half the window to drain, so that chords stay few.
  if count >= math.min(rows - queued, window.most_queued / 2) then
    local size = math.max(1, math.min(window.largest_slice, math.ceil(rows / window.spread)))
    while count > 0 do
      sizes[#sizes + 1] = math.min(size, count)
      call('HSET', key, a.name .. '.' .. #sizes, pack({sizes[#sizes], now}))
      count = count - size
    end
  end
  local oldest = call('ZRANGE', prefix .. 'closing', 0, 0)[1]
  if not oldest or call('HEXISTS', key, COLLECTOR) == 1 then return {sizes, 0, 0} end
  if get_job(job_at(oldest)).closing > now - CALLBACK_SECONDS then return {sizes, 1, 0} end
  return {sizes, 1, call('HSET', key, COLLECTOR, pack({0, now}))}
end

-- Gives 1 the first time, and 0 for a message that is doubled or was given up.
function operations.take_slice(a)
  return call('HDEL', prefix .. 'slices', a.slice_id)
end

-- Give up the slices whose message must have been lost, so that new ones go out.
function operations.forget_slices(a)
  local key, oldest = prefix .. 'slices', now - (call('LLEN', a.queue) == 0 and a.seconds_if_empty or a.seconds)
  for id, slice in entries(key) do
    if unpacked(slice)[2] < oldest then call('HDEL', key, id) end
  end
  return 1
end

-- A job at its cap is not claimed from, and so would never learn that the fleet has grown.
function operations.raise_caps(a)
  for _, runner in ipairs(call('ZRANGE', prefix .. 'leases', 0, -1)) do
    for _, job_id in ipairs(call('SMEMBERS', prefix .. 'claimed:' .. runner)) do
      local job = get_job(job_id)
      if job then job.most_out = math.max(job.most_out, a.most_out) end
    end
  end
  return 1
end
