-- Jobs and records.

local DELETE_AT_ONCE, IDLE_GATE_SECONDS = 5000, 300
local JOB_PARTS = {
  'definitions', 'maps', 'children', 'inputs', 'ready', 'running', 'waiting', 'outcomes', 'failed', 'crashes',
  'asks:tool', 'asks:batch', 'batched', 'unknown', 'tallies', 'counters:models', 'counters:timeline',
  'counters:causes', 'counters:steps', 'counters:' .. LASTING_COUNTS, 'counters:' .. PASSING_COUNTS, 'cached',
  'records:examples', 'tables', 'reserved', 'pages:inputs', 'pages:ended', 'pages:records',
}
local JOB_NUMBERS = {
  'revision', 'generation', 'total', 'ok', 'failed', 'ready', 'running', 'next_row', 'in_flight', 'unknown', 'spent',
  'reserved', 'tool_asks', 'batch_asks', 'started', 'finished',
}

function operations.create_job(a)
  if get_job(a.job_id) then error('the job exists already') end
  local job = {id = a.job_id, name = a.name, status = 'staging', created = now, objects = a.objects and 1}
  for _, field in ipairs(JOB_NUMBERS) do job[field] = 0 end
  jobs[a.job_id] = with_turn(job)
  call('ZADD', prefix .. 'staging', now, a.job_id)
  call('HSET', job_key(a.job_id, 'definitions'), ROWS_MAP, a.body)
  return 1
end

function operations.configure_job(a)
  local job = get_job(a.job_id)
  if job then
    for field, value in pairs(a.terms) do job[field] = value end
    job.revision, job.most_out, job.turn = job.revision + 1, 0, 0
    news[a.job_id] = true
  end
  return 1
end

function operations.seal_job(a)
  local job = get_job(a.job_id)
  if not job or job.status ~= 'staging' then return '' end
  if call('HLEN', job_key(a.job_id, 'inputs')) + (job.paged or 0) < a.total then return '' end
  local same
  for id in unfinished_with(a.fingerprint) do
    local other = get_job(id)
    if other and (not same or other.created < same.created) then same = other end
  end
  if same then return same.id end
  job.fingerprint, job.total, job.next_row = a.fingerprint, a.total, a.total
  operations.configure_job(a)
  create_map(job, CLOSING_MAP, CLOSING_ROW - 1, CLOSING_ROW, 1)
  create_map(job, ROWS_MAP, CLOSING_ROW, 0, a.total)
  if a.total > 0 then make_ready(job, ROWS_MAP, 0, a.total) end
  start_closing_row(job)
  call('ZREM', prefix .. 'staging', a.job_id)
  call('ZADD', prefix .. 'jobs', job.created, a.job_id)
  set_status(job, 'running')
  return a.job_id
end

function operations.move_job(a)
  local job = get_job(a.job_id)
  for _, from in ipairs(a.allowed) do
    if job and job.status == from then
      set_status(job, a.status, a.kind, a.reason)
      return 1
    end
  end
  return 0
end

function operations.retry_job(a)
  local job = get_job(a.job_id)
  local own_rows = job and get_map(job, ROWS_MAP)
  if not own_rows then return 0 end
  local ran_out = job.status == 'succeeded' or job.status == 'failed'
  if not ran_out and not (job.status == 'paused' and own_rows.ended < job.total) then return 0 end
  job.generation, job.revision = job.generation + 1, job.revision + 1
  job.failed = job.failed - reopen(job, ROWS_MAP, own_rows)
  flush_counters()
  call('UNLINK', job_key(a.job_id, 'counters:' .. PASSING_COUNTS))
  call('UNLINK', job_key(a.job_id, 'counters:causes'), records_key(a.job_id, 'examples'))
  call('HDEL', job_key(a.job_id, 'outcomes'), CLOSING_ROW)
  call('ZREM', job_key(a.job_id, 'failed'), CLOSING_ROW)
  start_closing_row(job)
  if own_rows.failed > 0 then
    set_status(job, 'paused', 'retry', 'A retry has begun. If it was cut short, run it again.')
    call('HDEL', prefix .. 'records:notices', job.id)
    return MORE_ROUNDS
  end
  set_status(job, 'running')
  return 1
end

local function unlist_job(job)
  if job.status == 'running' or job.status == 'paused' then set_status(job, 'cancelled') end
  schedule(job)
  if job.batch_asks > 0 then ring(job.id) end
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

function operations.delete_job(a)
  flush_cache()
  states[a.job_id] = nil
  local job = get_job(a.job_id)
  if job then unlist_job(job) end
  local rows = call('SPOP', job_key(a.job_id, 'journals'), DELETE_AT_ONCE)
  for _, row in ipairs(rows) do call('UNLINK', job_key(a.job_id, 'journal:' .. row)) end
  local keys = a.with_cache and call('LPOP', job_key(a.job_id, 'cached'), DELETE_AT_ONCE) or {}
  for _, key in ipairs(keys) do
    if cache_entry(key) == a.job_id then uncache(key) end
  end
  if #rows == DELETE_AT_ONCE or #keys == DELETE_AT_ONCE then return 1 end
  for _, name in ipairs(call('SMEMBERS', job_key(a.job_id, 'tables'))) do call('UNLINK', records_key(a.job_id, name)) end
  for _, part in ipairs(JOB_PARTS) do call('UNLINK', job_key(a.job_id, part)) end
  call('ZREM', prefix .. 'staging', a.job_id)
  return 0
end

function operations.expire(a)
  flush_cache()
  local old = call('ZRANGEBYSCORE', prefix .. 'cache:age', '-inf', now - a.cache_seconds, 'LIMIT', 0, 4 * DELETE_AT_ONCE)
  for _, key in ipairs(old) do uncache(key) end
  for key, packed in entries(prefix .. 'gates') do
    local gate = unpacked(packed)
    if gate.in_flight == 0 and math.max(gate.used, gate.opens) < now - IDLE_GATE_SECONDS then
      call('HDEL', prefix .. 'gates', key)
    end
  end
  local due = call('ZRANGEBYSCORE', prefix .. 'finished', '-inf', now - a.retention_seconds)
  for _, id in ipairs(call('ZRANGEBYSCORE', prefix .. 'staging', '-inf', now - a.staging_seconds)) do
    due[#due + 1] = id
  end
  return due
end

function operations.job(a)
  local job, copy = get_job(a.job_id), {}
  for field, value in pairs(job and job.status ~= 'staging' and job or {}) do copy[field] = value end
  return copy
end

function operations.spec(a)
  return call('HGET', job_key(a.job_id, 'definitions'), ROWS_MAP) or ''
end

function operations.job_ids(a)
  return a.count > 0 and call('ZREVRANGE', prefix .. 'jobs', a.offset, a.offset + a.count - 1) or {}
end

function operations.running_jobs()
  return call('SMEMBERS', prefix .. 'running')
end

function operations.get_record(a)
  return call('HGET', records_key(a.job_id, a.table), a.key) or ''
end

function operations.put_record(a)
  if a.job_id ~= '' and not get_job(a.job_id) then return 0 end
  if a.claim and not holder(a.claim) then return 0 end
  if a.replacing and operations.get_record(a) ~= a.replacing then return 0 end
  if a.job_id ~= '' then call('SADD', job_key(a.job_id, 'tables'), a.table) end
  local key = records_key(a.job_id, a.table)
  if a.value == '' then call('HDEL', key, a.key) else call('HSET', key, a.key, a.value) end
  return 1
end

function operations.scan_records(a)
  return scan(records_key(a.job_id, a.table), a.cursor, function(key, value) return {key, value} end)
end

function operations.drop_records(a)
  return call('UNLINK', records_key(a.job_id, a.table))
end
