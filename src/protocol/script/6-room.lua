-- Keeping the hash within its capacity.

local SWEEP_WHEN_FULL = 512
local PAUSE_WHEN_FULL = SECOND / 4
-- Each priority but the first may fill the hash this far past its capacity.
local HEADROOM = { high = 1 / 4, normal = 1 / 8, bulk = 0 }

local function sweep(count)
  local fields
  group.cursor, fields = scan_fields(group.cursor, count)
  for i = 1, #fields, 2 do
    local state, token, expires, length, rest = match(fields[i + 1], '^(.)\t(%d+)\t(%d+)\t(%d+)\t()')
    if state then
      expires, length = expires + 0, length + 0
      -- A paced claim still sets the rhythm for a period after it is due.
      local ends = state == 'p' and expires + length + floor(length / 10) or expires
      if ends <= now and has_expired(state, ends, length) then
        delete(fields[i])
      elseif expires > now + length and length <= LONGEST_FIXED then
        set(fields[i], format('%s\t%s\t%d\t%d\t%s', state, token, now + length, length, sub(fields[i + 1], rest)))
      end
    end
  end
end

-- A sweep that finds nothing is not repeated at once, so that a refusal costs little.
local function sweep_for_room()
  if request.trusted_for_lease == 0 or now < extra.swept_at + PAUSE_WHEN_FULL then
    return
  end
  local before = run.size
  sweep(SWEEP_WHEN_FULL)
  run.size = count_fields()
  extra.swept_at = before - run.size < SWEEP_WHEN_FULL / 8 and now or 0
end

local function has_room(priority)
  if priority == FIRST then
    return true
  end
  local limit = request.capacity + floor(request.capacity * HEADROOM[priority])
  run.size = run.size or count_fields()
  if run.size >= limit then
    sweep_for_room()
  end
  local has = run.size < limit
  run.size = run.size + (has and 1 or 0)
  return has
end
