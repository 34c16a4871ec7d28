-- One group commit. ARGV: the key prefix, the writer ('' for a commit that only reads), its commit number, the packed
-- operations, each as {name, arguments, whether it only reads}, the channel for news, the number of the writer's
-- previous commit, and then any leases to prolong, each as a runner and its seconds.

local RECEIPT_SECONDS = 7 * 86400
local writer, number, group = ARGV[2], tonumber(ARGV[3]), unpacked(ARGV[4])
local receipt_key = prefix .. 'receipt:' .. writer
local format = tonumber(call('GET', prefix .. 'format')) or FORMAT_VERSION

function operations.upgrade(a)
  if format == FORMAT_VERSION then return 1 end
  local batches = records_key('', 'batches')
  if call('ZCOUNT', prefix .. 'leases', now, '+inf') > 0 or call('HLEN', batches) > #a.batches then return 0 end
  call('SET', prefix .. 'format', FORMAT_VERSION)
  for _, share in ipairs(a.shares) do
    local job = get_job(share.job)
    if job then job.priority, job.concurrency = share.priority, share.concurrency end
  end
  for _, pair in ipairs(a.batches) do
    local tag, job_id = unpack(pair)
    local batch = call('HGET', batches, tag)
    if batch then call('HSET', records_key('', 'batches of ' .. job_id), tag, batch) end
    ring(job_id)
  end
  call('DEL', batches)
  for _, job_id in ipairs(call('SMEMBERS', prefix .. 'running')) do
    call('DEL', job_key(job_id, 'slices'))
    if get_job(job_id).batch_asks > 0 then ring(job_id) end
  end
  return 1
end

if format > FORMAT_VERSION or format < FORMAT_VERSION and writer ~= '' and group[1][1] ~= 'upgrade' then
  return {'format', format}
end

local done_before
if writer == '' then
  -- A demoted primary would answer for ever with what it last knew. There is no such key, so this writes nothing.
  local refusal = redis.pcall('DEL', receipt_key)
  if type(refusal) == 'table' and string.find(refusal.err, 'READONLY') then return refusal end
else
  -- The receipt makes a commit safe to send again when its reply is lost, and shows when Redis has lost commits.
  local last = tonumber(call('HGET', receipt_key, 'number')) or 0
  if last ~= number and last ~= tonumber(ARGV[6]) then return {'elsewhere', last} end
  if last == number then
    done_before = unpacked(call('HGET', receipt_key, 'results'))
  else
    -- A full Redis refuses a script's first write only. Deleting is always allowed and counts as that write, so
    -- answers that are already paid for can be saved, and jobs deleted, while nothing new is admitted.
    local refusal = redis.pcall('SET', prefix .. 'format', format)
    if refusal.err then
      if not string.find(refusal.err, 'OOM') then return refusal end
      memory_full = true
      call('DEL', receipt_key)
    end
  end
end

for at = 7, #ARGV, 2 do call('ZADD', prefix .. 'leases', 'XX', now + ARGV[at + 1], ARGV[at]) end

-- What was read can be read again, and may be large, so it stays out of the receipt.
local results, receipt = {}, {}
for at, operation in ipairs(group) do
  local name, arguments, only_reads = unpack(operation)
  if done_before and not only_reads then
    results[at] = done_before[at]
  else
    local ok, result = pcall(operations[name], arguments)
    results[at] = ok and result or {failure = described(result)}
  end
  receipt[at] = only_reads and 0 or results[at]
end

if writer ~= '' and not done_before then
  flush()
  call('HSET', receipt_key, 'number', ARGV[3], 'results', pack(receipt))
  call('EXPIRE', receipt_key, RECEIPT_SECONDS)
end
return {'done', pack(results)}
