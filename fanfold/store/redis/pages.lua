-- Pages, whose contents are in the object store. The reasons are in ../sqlite/pages.py.
--
--   job:ID:pages:KIND  zset    packed {first, count, size, body} -> first, for the kinds inputs, ended and records

local function set_page(job_id, kind, first, count, size, body)
  local key = job_key(job_id, 'pages:' .. kind)
  local replaced = call('ZREMRANGEBYSCORE', key, first, first)
  call('ZADD', key, first, pack({first, count, size, body}))
  return replaced
end

function operations.put_page(a)
  if operations.put_rows({job_id = a.job_id, claim = a.claim, inputs = {}}) == 0 then return 0 end
  local job = get_job(a.job_id)
  if set_page(job.id, 'inputs', a.first, a.count, a.size, a.body) == 0 and not a.claim then
    job.paged = (job.paged or 0) + a.count
  end
  return 1
end

function operations.pages_at(a)
  local found, below = {}, math.huge
  local job = get_job(a.job_id)
  for at = job and job.objects and #a.rows or 0, 1, -1 do
    if a.rows[at] < below then
      local page = page_before(a.job_id, a.kind, a.rows[at])
      if not page then break end
      below = page[1] + page[2]
      if a.rows[at] < below then found[#found + 1], below = {page[1], page[4]}, page[1] end
    end
  end
  return found
end

function operations.pages(a)
  local found = call('ZRANGEBYSCORE', job_key(a.job_id, 'pages:' .. a.kind), a.start, '+inf', 'LIMIT', 0, a.count)
  for at, packed in ipairs(found) do
    local page = unpacked(packed)
    found[at] = {page[1], page[4]}
  end
  return found
end

function operations.drop_pages(a)
  call('UNLINK', job_key(a.job_id, 'pages:' .. a.kind))
  return 1
end

function operations.paged_tallies(a)
  return {operations.tallies(a), operations.pages_at({job_id = a.job_id, kind = 'ended', rows = between(a.start, a.stop)})}
end

local function loose(a)
  local rows = between(a.start, a.stop)
  local outcomes = operations.outcomes_at({job_id = a.job_id, rows = rows})
  local tallies = call_with('HMGET', job_key(a.job_id, 'tallies'), rows)
  for _, row in ipairs(call('ZRANGEBYSCORE', job_key(a.job_id, 'failed'), a.start, a.stop - 1)) do
    outcomes[row - a.start + 1] = ''
  end
  local page = page_before(a.job_id, 'ended', a.start)
  local body, lengths = page and page[1] == a.start and page[4] or '', {}
  for at = 1, #rows do lengths[at], tallies[at] = #outcomes[at], tallies[at] or '' end
  return redis.sha1hex(pack({body, lengths, tallies})), body, outcomes, tallies
end

function operations.loose_rows(a)
  local fingerprint, body, outcomes, tallies = loose(a)
  for at, packed in ipairs(tallies) do tallies[at] = packed == '' and {} or unpacked(packed) end
  return {fingerprint, body, outcomes, tallies}
end

-- A job's list of what it has cached would otherwise grow with its rows, long after the cache has let them go.
local function trim_cached(job_id, most)
  flush_cache()
  local key, gone = job_key(job_id, 'cached'), 0
  local oldest = call('LINDEX', key, 0)
  if not oldest or call('HEXISTS', prefix .. 'cache', oldest) == 1 then return end
  local ages = call_with('ZMSCORE', prefix .. 'cache:age', call('LRANGE', key, 0, most - 1))
  while ages[gone + 1] == false do gone = gone + 1 end
  call('LTRIM', key, gone, -1)
  if gone == most and most < 16000 then trim_cached(job_id, 2 * most) end
end

function operations.pack_rows(a)
  local fingerprint, _, outcomes, tallies = loose(a)
  if not get_job(a.job_id) or fingerprint ~= a.fingerprint then return 0 end
  set_page(a.job_id, 'ended', a.start, a.stop - a.start, 0, a.body)
  for part, values in pairs({outcomes = outcomes, tallies = tallies}) do
    local rows = {}
    for at, value in ipairs(values) do
      if value ~= '' then rows[#rows + 1] = a.start + at - 1 end
    end
    call_with('HDEL', job_key(a.job_id, part), rows)
  end
  trim_cached(a.job_id, 2000)
  return 1
end

function operations.tables(a)
  return call('SMEMBERS', job_key(a.job_id, 'tables'))
end

function operations.archive_records(a)
  local job, key = get_job(a.job_id), records_key(a.job_id, a.table)
  local reopened = job and call('HGET', records_key(job.id, 'archive'), 'reopened')
  if not job or job.generation ~= a.generation or tonumber(reopened) == a.generation then return 0 end
  set_page(job.id, 'records', call('ZCARD', job_key(job.id, 'pages:records')), 1, 0, a.body)
  local same = {}
  for at, value in ipairs(call_with('HMGET', key, a.keys)) do
    if value == a.values[at] then same[#same + 1] = a.keys[at] end
  end
  call_with('HDEL', key, same)
  return 1
end
