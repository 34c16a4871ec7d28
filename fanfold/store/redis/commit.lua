-- One group commit. ARGV: the key prefix, the writer ('' for a commit that only reads), its commit number, the packed
-- operations, and the channel for news.

local RECEIPT_SECONDS = 7 * 86400
local writer, number = ARGV[2], tonumber(ARGV[3])
local receipt_key = prefix .. 'receipt:' .. writer

local format = tonumber(call('GET', prefix .. 'format'))
if format and format > FORMAT_VERSION then return {'format', format} end

if writer ~= '' then
  -- The receipt makes a commit safe to send again when its reply is lost, and shows when Redis has lost commits.
  local receipt = call('HMGET', receipt_key, 'number', 'results')
  local last = tonumber(receipt[1]) or 0
  if last >= number then return {'done', receipt[2]} end
  if last < number - 1 then return {'behind', last} end

  -- A full Redis refuses a script's first write only. Deleting is always allowed and counts as that write, so answers
  -- that are already paid for can be saved, and jobs deleted, while nothing new is admitted.
  local refusal = redis.pcall('SET', prefix .. 'format', FORMAT_VERSION)
  if refusal.err then
    if not string.find(refusal.err, 'OOM') then return refusal end
    memory_full = true
    call('DEL', receipt_key)
  end
end

local results = {}
for at, operation in ipairs(unpacked(ARGV[4])) do results[at] = operations[operation[1]](unpack(operation, 2)) end
results = pack(results)

if writer ~= '' then
  flush()
  call('HSET', receipt_key, 'number', number, 'results', results)
  call('EXPIRE', receipt_key, RECEIPT_SECONDS)
end
return {'done', results}
