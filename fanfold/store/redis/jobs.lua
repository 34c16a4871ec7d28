-- Jobs and records.

local DELETE_AT_ONCE, IDLE_GATE_SECONDS = 5000, 300
local JOB_PARTS = {
  'definitions', 'maps', 'children', 'inputs', 'ready', 'running', 'waiting', 'outcomes', 'failed', 'crashes',
  'asks:tool', 'asks:batch', 'batched', 'unknown', 'tallies', 'counters:models', 'counters:timeline',
  'counters:causes', 'cached', 'slices', 'records:examples', 'tables',
}
local JOB_NUMBERS = {
  'revision', 'generation', 'total', 'ok', 'failed', 'ready', 'running', 'next_row', 'in_flight', 'unknown', 'spent',
  'reserved', 'tool_asks', 'batch_asks', 'started', 'finished',
}

function operations.create_job(job_id, name, body)
  local job = {id = job_id, name = name, status = 'staging', created = now}
  for _, field in ipairs(JOB_NUMBERS) do job[field] = 0 end
  jobs[job_id] = job
  call('ZADD', prefix .. 'staging', now, job_id)
  call('HSET', job_key(job_id, 'definitions'), ROWS_MAP, body)
  return 1
end

function operations.configure_job(job_id, controls, budget, max_failure_rate)
  local job = get_job(job_id)
  if job then
    job.controls, job.budget, job.max_failure_rate, job.revision = controls, budget, max_failure_rate, job.revision + 1
    news[job_id] = true
  end
  return 1
end

function operations.seal_job(job_id, fingerprint, total, ...)
  local job = get_job(job_id)
  if not job or call('HLEN', job_key(job_id, 'inputs')) < total then return '' end
  local same = call('HGET', prefix .. 'fingerprints', fingerprint)
  if same then return same end
  job.fingerprint, job.total, job.next_row = fingerprint, total, total
  operations.configure_job(job_id, ...)
  create_map(job, CLOSING_MAP, CLOSING_ROW - 1, CLOSING_ROW, 1)
  create_map(job, ROWS_MAP, CLOSING_ROW, 0, total)
  if total > 0 then make_ready(job, ROWS_MAP, 0, total) end
  start_closing_row(job)
  call('ZREM', prefix .. 'staging', job_id)
  call('ZADD', prefix .. 'jobs', job.created, job_id)
  set_status(job, 'running')
  return job_id
end

function operations.move_job(job_id, allowed, status, kind, reason)
  local job = get_job(job_id)
  for _, from in ipairs(allowed) do
    if job and job.status == from then
      set_status(job, status, kind, reason)
      return 1
    end
  end
  return 0
end

function operations.retry_job(job_id)
  local job = get_job(job_id)
  local own_rows = job and get_map(job, ROWS_MAP)
  if not own_rows then return 0 end
  local ran_out = job.status == 'succeeded' or job.status == 'failed'
  if not ran_out and not (job.status == 'paused' and own_rows.ended < job.total) then return 0 end
  job.generation, job.revision, job.failed = job.generation + 1, job.revision + 1, 0
  reopen(job, ROWS_MAP, own_rows)
  call('UNLINK', job_key(job_id, 'counters:causes'), records_key(job_id, 'examples'))
  call('HDEL', job_key(job_id, 'outcomes'), CLOSING_ROW)
  call('ZREM', job_key(job_id, 'failed'), CLOSING_ROW)
  start_closing_row(job)
  set_status(job, 'running')
  return 1
end

local function unlist_job(job)
  if job.status == 'running' or job.status == 'paused' then set_status(job, 'cancelled') end
  for _, runner in ipairs(call('ZRANGE', prefix .. 'leases', 0, -1)) do
    call('SREM', prefix .. 'claimed:' .. runner, job.id)
    local key = attempts_key(job.id, runner)
    for id, listed in entries(key) do
      if unpacked(listed)[1] == job.id then land(key, id) end
    end
  end
  for _, key in ipairs(call('HKEYS', prefix .. 'gates')) do get_gate(key) end
  for key in pairs(gates) do
    if string.sub(key, 1, #job.id + 1) == job.id .. ' ' then
      gates[key] = nil
      call('HDEL', prefix .. 'gates', key)
    end
  end
  call('ZREM', prefix .. 'jobs', job.id)
  call('ZREM', prefix .. 'finished', job.id)
  call('HDEL', prefix .. 'records:notices', job.id)
  call('ZADD', prefix .. 'staging', 0, job.id)
  call('DEL', job_key(job.id))
  jobs[job.id], news[job.id] = false, true
end

function operations.delete_job(job_id, with_cache)
  local job = get_job(job_id)
  if job then unlist_job(job) end
  local rows = call('SPOP', job_key(job_id, 'journals'), DELETE_AT_ONCE)
  for _, row in ipairs(rows) do call('UNLINK', job_key(job_id, 'journal:' .. row)) end
  local keys = with_cache == 1 and call('LPOP', job_key(job_id, 'cached'), DELETE_AT_ONCE) or {}
  for _, key in ipairs(keys) do
    if cache_entry(key) == job_id then uncache(key) end
  end
  if #rows == DELETE_AT_ONCE or #keys == DELETE_AT_ONCE then return 1 end
  for _, name in ipairs(call('SMEMBERS', job_key(job_id, 'tables'))) do call('UNLINK', records_key(job_id, name)) end
  for _, part in ipairs(JOB_PARTS) do call('UNLINK', job_key(job_id, part)) end
  call('ZREM', prefix .. 'staging', job_id)
  return 0
end

function operations.expire(retention_seconds, cache_seconds, staging_seconds)
  local old = call('ZRANGEBYSCORE', prefix .. 'cache:age', '-inf', now - cache_seconds, 'LIMIT', 0, 4 * DELETE_AT_ONCE)
  for _, key in ipairs(old) do uncache(key) end
  for key, packed in entries(prefix .. 'gates') do
    local gate = unpacked(packed)
    if gate.in_flight == 0 and math.max(gate.used, gate.opens) < now - IDLE_GATE_SECONDS then
      call('HDEL', prefix .. 'gates', key)
    end
  end
  local due = call('ZRANGEBYSCORE', prefix .. 'finished', '-inf', now - retention_seconds)
  for _, id in ipairs(call('ZRANGEBYSCORE', prefix .. 'staging', '-inf', now - staging_seconds)) do due[#due + 1] = id end
  return due
end

function operations.job(job_id)
  local job, flat = get_job(job_id), {}
  for field, value in pairs(job and job.status ~= 'staging' and job or {}) do
    flat[#flat + 1] = field
    flat[#flat + 1] = value
  end
  return flat
end

function operations.spec(job_id)
  return call('HGET', job_key(job_id, 'definitions'), ROWS_MAP) or ''
end

function operations.job_ids(offset, count)
  return count > 0 and call('ZREVRANGE', prefix .. 'jobs', offset, offset + count - 1) or {}
end

function operations.running_jobs()
  return call('SMEMBERS', prefix .. 'running')
end

function operations.get_record(job_id, name, key)
  return call('HGET', records_key(job_id, name), key) or ''
end

function operations.put_record(job_id, name, key, value, checked, replacing)
  if job_id ~= '' and not get_job(job_id) then return 0 end
  if checked == 1 and operations.get_record(job_id, name, key) ~= replacing then return 0 end
  if job_id ~= '' then call('SADD', job_key(job_id, 'tables'), name) end
  if value == '' then call('HDEL', records_key(job_id, name), key) else call('HSET', records_key(job_id, name), key, value) end
  return 1
end

function operations.scan_records(job_id, name, cursor)
  return scan(records_key(job_id, name), cursor, function(key, value) return {key, value} end)
end

function operations.drop_records(job_id, name)
  return call('UNLINK', records_key(job_id, name))
end
