-- What a process sends when Redis has lost commits that it had made. See history.py.

local REPAIR_MILLISECONDS = 8000

-- Other runners have lost replies too, whose rows must not be run before those are back.
function operations.await_repairs()
  local leases = call('ZRANGE', prefix .. 'leases', 0, -1, 'WITHSCORES')
  call_with('HSET', prefix .. 'repairing', leases)
  call('PEXPIRE', prefix .. 'repairing', REPAIR_MILLISECONDS)
  return 1
end

-- A runner makes its repairs before it renews or releases its lease.
local function is_being_repaired()
  for runner, ends in entries(prefix .. 'repairing') do
    if call('ZSCORE', prefix .. 'leases', runner) == ends then return true end
    call('HDEL', prefix .. 'repairing', runner)
  end
  return false
end

local restored = {}

-- It replaces only an earlier reply from the same runner, on which nothing else can have been built.
function operations.restore_reply(a)
  local job, row = get_job(a.claim.job), a.claim.row
  if not job then return 0 end
  local place = job.id .. ' ' .. row .. ' ' .. a.path
  local state = read_packed(job_key(job.id, 'running'), row)
  if restored[place] or state and state[2] == a.claim.runner then
    call('HSET', journal_key(job.id, row), a.path, a.entry)
  else
    restored[place] = add_to_journal(job, row, a.path, a.entry) == 1
  end
  return 1
end

-- A map that is opened again gets the same rows, so that they find their replies. `free_from` is where the rows
-- begin that no map has now.
function operations.reserve_map(a)
  local job = get_job(a.claim.job)
  if not job or get_map(job, a.map_id) or a.size == 0 or a.first < (job.free_from or job.next_row) then return 0 end
  local key = job_key(job.id, 'reserved')
  local before = call('ZREVRANGEBYSCORE', key, a.first + a.size - 1, '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if before[1] and before[2] + unpacked(before[1])[2] > a.first then return 0 end
  call('ZADD', key, a.first, pack({a.map_id, a.size}))
  job.free_from, job.next_row = job.free_from or job.next_row, math.max(job.next_row, a.first + a.size)
  return 1
end

-- Attempts of which only the number is known. Like any unknown attempts, they keep their reservations.
function operations.count_lost_attempts(a)
  local job = get_job(a.job_id)
  if not job then return 0 end
  job.unknown, job.reserved = job.unknown + a.count, job.reserved + a.cost
  add_numbers(job, 'models', a.name, {0, 0, 0, 0, 0, 0, 0, a.count, a.count, 0, 0, 0})
  return 1
end
