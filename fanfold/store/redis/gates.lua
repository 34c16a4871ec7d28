-- Gates: caps on calls in flight, even pacing, and the rate learned from a provider's refusals.
-- The reasons for the numbers are given in ../sqlite/gates.py.

local ADMITTED, CACHED, PACED, FULL, OVER_BUDGET, CHANGED, STOPPED = 0, 1, 2, 3, 4, 5, 6
local CATCH_UP_SECONDS, LEAST_HOLD, MARK_SECONDS = 0.2, 0.25, 2
local MOST_STRAYS, UNPACED_SECONDS = 3, 30

local function learned_rate(state)
  local passed, rate = state.accepted - state.accepted_then
  if state.is_measured == 0 then
    rate = state.rate + math.max(passed, 0)
  else
    local progress = math.min(now - state.slowed, passed / 20)
    rate = state.rate * (0.95 + 0.005 * progress + (progress / 16) ^ 3)
  end
  return rate < 100000 and rate or 0
end

local function pass_gates(wanted)
  local opens = 0
  for _, gate in ipairs(wanted) do
    local state = get_gate(gate.key)
    if gate.most_in_flight > 0 and state.in_flight >= gate.most_in_flight then
      state.wanted = true
      return FULL, 0
    end
    opens = math.max(opens, state.opens)
  end
  if opens > now then return PACED, opens - now end
  local spare, permits = 2, {}
  for _, gate in ipairs(wanted) do
    local state, key, most_in_flight, seconds = get_gate(gate.key), gate.key, gate.most_in_flight, gate.seconds
    if now - state.marked > MARK_SECONDS then
      local is_recent = now - state.marked < 2 * MARK_SECONDS
      state.old_marked, state.old_mark = is_recent and state.marked or now, is_recent and state.mark or state.accepted
      state.marked, state.mark = now, state.accepted
    end
    state.accepted = state.accepted + 1
    if state.rate > 0 then
      local rate = learned_rate(state)
      if rate > 0 then seconds = math.max(seconds, 1 / rate) else state.rate = 0 end
    end
    if seconds > 0 then state.opens = (now - state.opens < CATCH_UP_SECONDS and state.opens or now) + seconds end
    if most_in_flight > 0 then
      state.in_flight = state.in_flight + 1
      spare = math.min(spare, most_in_flight - state.in_flight)
      permits[#permits + 1] = key
    end
  end
  return ADMITTED, spare, permits
end

function operations.hold_gate(a)
  local state = get_gate(a.key)
  state.opens = math.max(state.opens, now + math.max(a.seconds, LEAST_HOLD))
  state.accepted = state.accepted - 1
  return 1
end

function operations.slow_gate(a)
  local state = get_gate(a.key)
  if now - state.slowed < 0.5 or now < state.unpaced_until then return 0 end
  if now - state.slowed < 120 then
    local rate, passed = state.rate > 0 and learned_rate(state) or 0, math.max(state.accepted - state.accepted_then, 0)
    state.strays = state.is_measured == 1 and rate < state.rate and state.strays + 1 or 0
    local kept = state.strays > 1 and 0 or state.is_measured == 1 and state.strays == 0 and 0.9 or 0.5
    rate = math.max(passed / (now - state.slowed), kept * rate * passed / (passed + 2))
    state.rate, state.is_measured = passed > 0 and rate or 2, passed > 0 and 1 or 0
    if state.strays == MOST_STRAYS then
      state.rate, state.is_measured, state.unpaced_until = 0, 0, now + UNPACED_SECONDS
    end
  elseif not a.paced then
    local guess = (state.accepted - state.old_mark) / math.max(1, now - state.old_marked)
    state.rate, state.is_measured = math.max(2, guess), 0
  end
  state.slowed, state.accepted_then = now, state.accepted
  return 1
end
