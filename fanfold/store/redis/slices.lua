-- The window of slices that a job has on the queue. Only a cluster has one.

-- Add slices while the job has ready rows that no queued slice stands for. Gives their sizes.
function operations.offer_slices(job_id, name, most_queued, most_out, largest, spread)
  local job, sizes = get_job(job_id), {}
  if not job or job.status ~= 'running' or pause_if_full(job) then return sizes end
  local key, queued = job_key(job_id, 'slices'), 0
  for _, slice in entries(key) do queued = queued + unpacked(slice)[1] end
  local waiting = job.ready - queued
  local count = math.min(waiting, most_queued - queued, most_out - queued - job.running)
  -- Wait for half the window to drain, so that chords stay few.
  if count < math.min(waiting, most_queued / 2, most_out / 4) then return sizes end
  local size = math.max(1, math.min(largest, math.ceil(job.ready / spread)))
  while count > 0 do
    sizes[#sizes + 1] = math.min(size, count)
    call('HSET', key, name .. '.' .. #sizes, pack({sizes[#sizes], now}))
    count = count - size
  end
  return sizes
end

-- Gives the slice's size the first time, and 0 for a message that is doubled or was given up.
function operations.take_slice(job_id, slice_id)
  local key = job_key(job_id, 'slices')
  local slice = read_packed(key, slice_id)
  call('HDEL', key, slice_id)
  return slice and slice[1] or 0
end

-- Give up the slices whose message must have been lost, so that new ones go out.
function operations.forget_slices(job_id, queue, seconds_if_empty, seconds)
  local key, oldest = job_key(job_id, 'slices'), now - (call('LLEN', queue) == 0 and seconds_if_empty or seconds)
  for id, slice in entries(key) do
    if unpacked(slice)[2] < oldest then call('HDEL', key, id) end
  end
  return 1
end
