-- The ops on one lease. wire::Op says what each is for, and wire::Outcome what the answers mean:
-- Y (yours), T (taken), G (gone), U (unsure), F (full), D (done), B (buried), P (permit) and S (survey).

local ops = {}

-- The nominee of a fixed lease that may no longer be extended. In the state 'x', it would not be copied.
local REVOKED = 'revoked'

local function join_waiters(name, r, ticket, priority)
  local goes_next = ticket > 0 and (r.next == 0 or ticket < r.next)
  if goes_next or r.wanted == '0' then
    r.wanted, r.next = '1', goes_next and ticket or r.next
    save(name, r)
  end
  if goes_next and priority == FIRST then
    publish('C') -- its holder may be waiting for this to step down
  end
end

-- A paced claim opens a tenth of its period before it is due.
local function next_due(r)
  return r.expires + floor(r.length / 10)
end

local function change_period(name, r, period)
  -- It may have been granted before it was due, and its token is the time of that.
  local last_run = min(next_due(r) - r.length, r.token, now)
  r.expires, r.length = last_run + period - floor(period / 10), period
  journal_if_long(name, r)
  save(name, r)
end

-- The rhythm follows the caller's tick, however long the request then waited for Redis.
local function paced_expiry(before, period, age)
  local tenth = floor(period / 10)
  local start = max(now - age % period, before and before.state == 'p' and next_due(before) or 0)
  return max(now + tenth, min(start + period - tenth, now + period))
end

-- Whether another holds it, may still hold it, or has it reserved.
local function is_taken(r, ticket, is_open)
  if r.state == 'v' then
    return r.expires > now and (ticket == 0 or ticket > r.next)
  end
  return not (is_open and has_expired(r.state, r.expires, r.length))
end

-- Rule 6. This is the only place where a token is made.
local function grant(name, before, kind, length, owner, age)
  local least = max(group.counter + 1, now < LAST_TOKEN_FROM_CLOCK and now or 0)
  group.counter = least + (request.token_offset - least) % request.token_step
  if kind ~= 'r' then
    rely_on_hold_back(length)
  end
  local expires = kind == 'p' and paced_expiry(before, length, age) or now + length
  return 'Y' .. replace(name, before, {
    state = kind, token = group.counter, expires = expires, length = length, owner = owner, writer = owner,
  })
end

function ops.acquire(name, kind, length, owner, priority, ticket, waits, age)
  length, ticket = tonumber(length), tonumber(ticket)
  local r = load(name)
  if r and r.state == 'p' and r.length ~= length then
    change_period(name, r, length)
  end
  local is_open = may_grant(priority)
  if is_live(r) and is_held_by(r, kind, owner) then -- Rule 2: this attempt's reply was lost
    if not is_open then
      return 'U'
    end
    r.expires = kind == 'r' and now + length or r.expires
    return 'Y' .. save(name, r)
  end
  if r and is_taken(r, ticket, is_open) and (is_open or r.expires > now) then
    if waits == '1' and r.state ~= 'v' then
      join_waiters(name, r, ticket, priority)
    end
    return 'T' .. r.text
  end
  if not is_open then
    return 'U'
  end
  if not r and not has_room(priority) then
    return 'F'
  end
  return grant(name, r, kind, length, owner, tonumber(age))
end

-- Rule 7: stores the agreed token in a grant that nobody has been told of.
function ops.confirm(name, kind, length, owner, priority, token)
  local r = load(name)
  if not may_grant(priority) then
    return 'U'
  end
  if not is_held_by(r, kind, owner) then
    return is_live(r) and 'T' .. r.text or 'G'
  end
  set_token(name, r, tonumber(token))
  r.expires = kind == 'r' and now + tonumber(length) or r.expires
  return 'Y' .. save(name, r)
end

-- Rule 4: also writes the lease back during a hold-back. One that joins takes a free place on a quorum's server.
function ops.renew(name, kind, length, owner, priority, token, joins)
  length, token = tonumber(length), tonumber(token)
  local r = load(name)
  if is_held_by(r, kind, owner) then
    set_token(name, r, token)
    r.expires, r.length = now + length, length
    return 'Y' .. save(name, r)
  end
  local was_lost = group.held_back and (not r or r.token < token)
  local is_free = not r or r.state == 'v' or has_expired(r.state, r.expires, r.length)
  if was_lost or (joins == '1' and may_grant(priority) and is_free) then
    return 'Y' .. replace(name, r, {
      state = kind, token = token, expires = now + length, length = length, owner = owner, writer = owner,
    })
  end
  if is_live(r) then
    return 'T' .. r.text
  end
  return joins == '1' and 'U' or 'G'
end

-- The server has the lease already. Only an agent that alone has set its end may bring that forward.
local function merge(name, r, restored, source)
  local is_sole_keeper = source ~= 'copy' and r.writer == restored.writer and r.writer ~= SEVERAL
  if is_sole_keeper or restored.expires > r.expires then
    r.expires, r.length = restored.expires, restored.length
    journal_if_long(name, r)
  end
  if r.writer ~= restored.writer then
    r.writer = SEVERAL
  end
  if source ~= 'copy' then
    set_token(name, r, restored.token)
  end
  save(name, r)
end

-- Rule 4: writes a fixed lease back. wire::Source says whose word it is.
function ops.restore(name, kind, token, length, owner, writer, holder, left, source)
  local restored = {
    state = kind, token = tonumber(token), expires = now + min(tonumber(left), tonumber(length)),
    length = tonumber(length), owner = owner, writer = writer, holder = holder ~= '' and holder or nil,
  }
  local r = load(name)
  extra.copied = max(extra.copied, source == 'joining' and 0 or restored.token)
  if is_held_by(r, kind, owner) then
    merge(name, r, restored, source)
    return 'D'
  end
  if is_buried(name, owner, restored.token) then
    return 'G'
  end
  if r and r.token >= restored.token then
    -- That grant may have come before the loss was noticed. If so, it is about to be given back.
    return group.held_back and is_live(r) and 'U' or 'G'
  end
  if not group.held_back and is_live(r) and r.expires >= restored.expires then
    return 'G' -- what is there was promised too, and keeps others out for longer
  end
  -- After the hold-back, others may have had a lock and released it. A claim counts however late it is.
  if group.held_back or is_claim(name) or (source == 'joining' and may_promise()) then
    replace(name, r, restored)
    return 'D'
  end
  return source == 'joining' and 'U' or 'G'
end

-- Writes a tombstone back, and undoes any write-back that came first.
function ops.bury(name, owner, token, left)
  local r = load(name)
  if r and is_fixed(r) and r.owner == owner and r.token <= tonumber(token) then
    free(name, r, true)
  end
  return bury(name, owner, tonumber(token), tonumber(left), USUAL_SHARE)
end

-- Once it has been extended, someone was promised it, whatever became of the first caller.
local function is_as_granted(r, owner)
  return r.writer == owner
end

-- Rule 2. `length` is that of a fixed lease, and zero for a renewed one.
function ops.release(name, owner, ticket, length, announce)
  local r = load(name)
  if r and is_as_granted(r, owner) then
    return give_back(name, r, announce == 'always' or (announce == 'if awaited' and r.wanted == '1'), true)
  end
  if r and r.next > 0 and r.next == tonumber(ticket) then
    if r.state == 'v' then
      free(name, r, true)
    else
      r.next = 0
      save(name, r)
    end
  end
  if group.held_back and length ~= '0' and not (r and r.owner == owner) then
    return bury(name, owner, group.counter, tonumber(length), USUAL_SHARE) -- a copier may still write it back
  end
  return 'D'
end

-- Whether a record with this token is missing only because it has not been written back yet.
local function may_come_back(r, token)
  return group.held_back and not (r and r.token > token)
end

-- Whether a fixed lease of this length is one that its agent extends for a caller. src/locks/long.rs marks it.
local function is_held_open(length)
  return length % 1000000 == 1
end

-- Rule 9: only the sole keeper's next request may shorten a lock. `previous` is the writer that it last stored.
-- Any other may be a late copy, or may leave another agent counting on the later end.
function ops.extend(name, token, length, id, ours, previous)
  token = tonumber(token)
  local r = load(name)
  if not may_promise() or (group.held_back and ours == '0') then
    return 'U' -- in a hold-back, the record may be from an old snapshot
  end
  if r and r.limit then
    return ops.semaphore('extend', name .. '\t' .. r.limit, token, length, id, ours, previous)
  end
  if not is_live(r) or r.token ~= token or r.state == 'x' then
    return may_come_back(r, token) and 'U' or 'G'
  end
  local is_for_its_agent = r.state == 'r' or (is_held_open(r.length) and not is_held_open(tonumber(length)))
  if is_for_its_agent or r.nominee == REVOKED then
    return 'T' .. r.text
  end
  length = length == '0' and r.length or tonumber(length)
  rely_on_hold_back(length)
  local is_next = r.writer == previous and previous ~= SEVERAL
  if is_next or now + length > r.expires then
    r.expires, r.length = now + length, length
  end
  r.writer = (is_next or r.writer == id) and id or SEVERAL
  journal_if_long(name, r)
  return 'Y' .. save(name, r)
end

-- `owner` is empty unless this agent holds the lease. `length` is as for release.
function ops.revoke(name, token, owner, length)
  local is_ours = owner ~= ''
  if match(name, INDEXED_FIELDS) == name then
    name = indexed_name('#' .. name .. '\t' .. token) or ''
  end
  token = tonumber(token)
  local r = load(name)
  if r and r.limit and not is_ours then
    return ops.semaphore('revoke', name .. '\t' .. r.limit, token, owner, length)
  end
  if not is_live(r) or (r.token ~= token and r.owner ~= owner) then
    if not may_come_back(r, token) then
      return 'G'
    elseif not is_ours then
      return 'U'
    end
    return length == '0' and 'D' or bury(name, owner, token, tonumber(length), USUAL_SHARE)
  end
  if (r.state == 'r' or r.state == 'x') and not is_ours then
    -- Its holder may say yes until its deadline.
    r.state = 'x'
    save(name, r)
    return 'D'
  end
  if r.state == 'f' and is_held_open(r.length) and not is_claim(name) and not is_ours then
    r.nominee = REVOKED
    save(name, r)
    return 'D'
  end
  return give_back(name, r, r.wanted == '1', is_ours)
end

function ops.peek(name)
  local r = load(name)
  return is_live(r) and 'T' .. r.text or group.held_back and 'U' or 'G'
end

function ops.nominate(name, nominee)
  local r = load(name)
  if not is_live(r) then
    return group.held_back and 'U' or 'G'
  end
  r.nominee, r.next = nominee, 0
  save(name, r)
  publish('C')
  return 'D'
end
