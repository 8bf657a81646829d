-- Records, the proof of their expiry, and their tombstones.

-- A record's writer is its owner at first, then the id of an extension, or this. See wire::Writer.
local SEVERAL = '0'

local function encode(r)
  return format(
    '%s\t%d\t%d\t%d\t%s\t%s\t%s\t%d\t%s\t%s',
    r.state, r.token, r.expires, r.length, r.owner, r.writer, r.wanted, r.next, r.holder, r.nominee
  )
end

local function decode(text)
  local state, token, expires, length, owner, writer, wanted, next_ticket, holder, nominee =
    match(text, '^([rfpxv])\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t([01])\t(%d+)\t([^\t]*)\t([^\t]*)')
  if not state then
    return nil
  end
  local r = {
    text = text, state = state, token = token + 0, expires = expires + 0, length = length + 0,
    owner = owner, writer = writer, wanted = wanted, next = next_ticket + 0, holder = holder, nominee = nominee,
  }
  r.limit = state == 'x' and tonumber(match(nominee, '^limit ([1-9]%d?%d?)$') or '') or nil -- of a placeholder
  local longest = (state == 'f' or state == 'p' or r.limit) and LONGEST_FIXED or LONGEST_RENEWED
  local are_times_sound = r.expires < LARGEST_TIME and r.next < LARGEST_TIME and r.length <= longest
  return are_times_sound and r.token < LARGEST_TOKEN and is_id(owner) and is_id(writer) and r or nil
end

-- A claim can be found by its job and token.
local function index_field(name, token)
  local job = match(name, INDEXED_FIELDS)
  return job and format('#%s\t%d', job, token)
end

local function indexed_name(field)
  return match(get(field), '^i\t%d+\t%d+\t%d+\t(.*)')
end

local function unindex(name, token)
  local field = index_field(name, token)
  if field and indexed_name(field) == name then
    delete(field)
  end
end

local function save(name, r)
  r.text = encode(r)
  local field = index_field(name, r.token)
  if field then
    -- Should two claims of a quorum share a token, it finds neither.
    local target = (indexed_name(field) or name) == name and name or ''
    set(field, format('i\t0\t%d\t%d\t%s', r.expires, r.length, target))
  end
  set(name, r.text)
  return r.text
end

local function is_fixed(r)
  return r.state == 'f' or r.state == 'p'
end

local function is_claim(name)
  return match(name, CLAIM_FIELDS)
end

-- A hold-back covers a lease no longer than the agent's, so only one that has a copy already needs more.
local function journal_if_long(name, r)
  if is_fixed(r) and (r.length > request.lease or r.token <= extra.copied) then
    journal(name)
  end
end

local function load(name)
  if run.in_the_way then -- of a permit that is being written back
    return run.in_the_way
  end
  local text = read(name)
  local r = text and decode(text)
  if text and not r then
    -- It may have overwritten a live lease, which is a loss like any other.
    begin_epoch('unreadable\t' .. name)
    take_agents_memory()
    delete(name)
  elseif r and r.expires > now + r.length then -- the clock went back
    r.expires = now + r.length
    save(name, r)
  end
  return r
end

-- Stores r, which needs no more than its state, token, expiry, length, owner and writer.
local function replace(name, old, r)
  if old then
    unindex(name, old.token)
  end
  r.wanted, r.next, r.holder, r.nominee = '0', 0, r.holder or request.holder, ''
  journal_if_long(name, r)
  return save(name, r)
end

local function set_token(name, r, token)
  if r.token ~= token then
    unindex(name, r.token)
    extra.copied = r.token <= extra.copied and max(extra.copied, token) or extra.copied
    r.token = token
    journal_if_long(name, r)
  end
end

local function is_held_by(r, kind, owner)
  return r and r.state == kind and r.owner == owner
end

local function is_live(r)
  return r and r.state ~= 'v' and r.expires > now
end

-- How long past its expiry a record must still be left alone, in case the clock was stepped unseen.
local function grace(state, length, watched)
  local hidden_step = floor(watched * HIDDEN_STEP_PERCENT / 100)
  if state == 'r' then
    return max(0, hidden_step - floor(length * RENEWED_MARGIN_PERCENT / 100))
  elseif state == 'f' or state == 'x' then -- a placeholder is in the state 'x', and may stand for a fixed lease
    return hidden_step -- its holder's margin is a share of what was left, which may be next to nothing
  end
  return 0 -- nobody holds a paced claim or a reservation up to a deadline
end

-- Rule 5. Only a call that may grant can rely on this.
local function has_expired(state, expires, length)
  local watched, trusted = group.longest, request.trusted_for_longest
  if length <= request.lease then
    watched, trusted = request.lease, request.trusted_for_lease
  end
  return expires + grace(state, length, watched) <= min(now, trusted)
end

local function free(name, r, announce)
  if r.next > 0 and r.state ~= 'v' then
    r.state, r.writer, r.length = 'v', '0', floor(request.lease / 4)
    r.expires = now + r.length
    save(name, r)
  else
    unindex(name, r.token)
    delete(name)
  end
  if announce then
    publish(format('F%d\t%s\t%s', r.token, r.owner, name))
  end
end

---- Tombstones. Rule 8: a fixed lease that was released must not be written back from a stale copy

-- An older agent can give many claims one owner, so a tombstone names both.
local function tombstone_field(name, owner)
  return 'g:' .. owner .. '\t' .. name
end

local function read_tombstone(text)
  local token, expires, length = match(text, '^g\t(%d+)\t(%d+)\t(%d+)\t')
  if token and #token <= 16 and #length <= 16 then
    return { token = tonumber(token), left = min(tonumber(expires) - now, tonumber(length)) }
  end
end

local function encode_tombstone(name, owner, token, left)
  return format('%s\t%d\t%d\t%s', owner, token, max(0, left), name)
end

local function is_buried(name, owner, token)
  local tombstone = read_tombstone(get(tombstone_field(name, owner)))
  return tombstone and token <= tombstone.token
end

-- Long enough for the copiers to read it.
local function shortest_tombstone()
  return 4 * group.longest
end

-- Releases come in any number. Past a share of the hash's capacity, their tombstones last only a little while.
local USUAL_SHARE = 1 / 2
local COPIED_LOCK_SHARE = 1 / 32 -- a lock that only the copiers have needs least

local function bury(name, owner, token, left, share)
  if left > shortest_tombstone() and count_fields() > request.capacity * share then
    left = shortest_tombstone()
  end
  local field = tombstone_field(name, owner)
  set(field, expiring('g', token, left, ''))
  journal(field)
  return 'B' .. encode_tombstone(name, owner, token, left)
end

-- Frees r for its owner, and leaves a tombstone if another agent may have it too.
local function give_back(name, r, announce, is_ours)
  local has_other_keeper = is_fixed(r) and (not is_ours or r.writer == SEVERAL)
  local outcome = 'D'
  local is_copied = is_fixed(r) and r.token <= extra.copied
  if has_other_keeper or is_copied then
    -- A copy may be from before the lease was shortened.
    local left = max(r.expires - now, is_copied and shortest_tombstone() or 0)
    local share = (has_other_keeper or is_claim(name)) and USUAL_SHARE or COPIED_LOCK_SHARE
    outcome = bury(name, r.owner, r.token, left, share)
  end
  free(name, r, announce or has_other_keeper)
  return outcome
end
