-- One call of one agent: checks that the group's history is unbroken, then runs a batch of ops.
-- docs/architecture.md describes the hash.
-- Some proxies read the source, and need each command's name and KEYS[1] written out.

local FORMAT = '1'
local LEADER = 'leader'
local HEADER = 19
local ARITY = { acquire = 7, keep = 8, release = 4, extend = 5, revoke = 3, peek = 1, nominate = 2, note = 3 }
local CLOCK_TOLERANCE = 10000
local NOTE_LIFE = 35 * 86400 * 1000000
local LAST_TOKEN_FROM_CLOCK = 8e15 -- a wildly wrong clock must not push tokens past 2^53
local SWEEP_WHEN_FULL = 512
local SMALLEST_CROWD = 32
local SQUADS = 16 -- each agent also listens to one of these channels

local format, match, sub, tonumber = string.format, string.match, string.sub, tonumber
local max, min, floor = math.max, math.min, math.floor

local history, history_is_fresh, unproven, holder = ARGV[1], ARGV[2] == '1', ARGV[3] == '1', ARGV[4]
local nonce, known_epoch, suspects = ARGV[5], ARGV[6], ARGV[7]
local last_seen, known_longest, token_ceiling = tonumber(ARGV[8]), tonumber(ARGV[9]), tonumber(ARGV[10])
local waited, trusted_now, not_after = tonumber(ARGV[11]), tonumber(ARGV[12]), tonumber(ARGV[13])
local lease, highest_token, restoring = tonumber(ARGV[14]), tonumber(ARGV[15]), ARGV[16] == '1'
local sweep_count, capacity = tonumber(ARGV[17]), tonumber(ARGV[18])
local by_fingerprint = ARGV[19] == '1'

-- A full Redis refuses a script's first growing write, but none after another write.
redis.call('HDEL', KEYS[1], '')

local time = redis.call('TIME')
local now = tonumber(time[1]) * 1000000 + tonumber(time[2])

local stored = redis.call('HMGET', KEYS[1], 'format', 'group', 'server')
if stored[1] and stored[1] ~= FORMAT then
  return redis.error_reply('FORMAT ' .. stored[1])
end
local epoch, held_back, clock, counter, longest, longest_at, restoring_until, cursor, askers, crowd, mark =
  match(stored[2] or '', '^(%d+) (%d) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%S*)')
held_back = held_back == '1'
clock, counter = tonumber(clock) or 0, tonumber(counter) or 0
longest, longest_at = tonumber(longest) or 0, tonumber(longest_at) or 0
restoring_until, askers, crowd = tonumber(restoring_until) or 0, tonumber(askers) or 0, tonumber(crowd) or 0

-- Publishing may be denied. Waiters then find out by their next beat.
local function publish(message)
  redis.pcall('PUBLISH', KEYS[1], message)
end

-- Waking a whole crowd would delay the one that wins. A squad is told, and the winner tells the rest.
local leader_was_noted = false
local function told_a_squad(message)
  local told = crowd >= SMALLEST_CROWD and redis.pcall('PUBLISH', format('%s:%d', KEYS[1], now % SQUADS), message)
  return type(told) == 'number' and told > 0
end

---- History

local other_server = history ~= '' and mark ~= history
if epoch and other_server and not history_is_fresh then
  -- The agent's reading may be the older one. If it moved the mark, agents would fight over it.
  return 0
end

-- An address in the server's memory tells one process from another, whatever a proxy makes of INFO.
local fingerprint = by_fingerprint and sub(redis.sha1hex(tostring(redis.call)), 1, 16)
local fingerprint_expires, stored_fingerprint = match(stored[3] or '', '^s\t0\t(%d+)\t%d+\t(%x+)')
local other_process = fingerprint and fingerprint ~= stored_fingerprint
if other_process or (fingerprint and tonumber(fingerprint_expires) < now + NOTE_LIFE / 2) then
  redis.call('HSET', KEYS[1], 'server', format('s\t0\t%d\t%d\t%s', now + NOTE_LIFE, NOTE_LIFE, fingerprint))
end

if
  not epoch
  or other_server
  or other_process
  or unproven
  or now + CLOCK_TOLERANCE < clock
  or (epoch == known_epoch and clock < last_seen)
  or string.find(suspects, ' ' .. epoch .. ' ', 1, true)
then
  epoch, held_back, mark = nonce, true, history
  longest_at, restoring_until, cursor = now, 0, '0'
  redis.call('HSET', KEYS[1], 'format', FORMAT)
  publish('C')
else
  now = max(now, clock)
end

local in_step = epoch == known_epoch
counter = max(counter, highest_token)
if held_back and not in_step then
  longest = max(longest, known_longest)
  if token_ceiling > counter and token_ceiling < LAST_TOKEN_FROM_CLOCK then
    counter = token_ceiling
    -- Others can allow for the clock's advance by themselves, but not for a leap beyond it.
    if counter > now + 2 * longest then
      publish('C')
    end
  end
end
-- The longest lease is forgotten once no agent has used it for a while, which a stepped clock can't show.
if lease >= longest or (in_step and not held_back and min(now, trusted_now) > longest_at + 3 * longest) then
  longest, longest_at = lease, now
end

if held_back and restoring then
  restoring_until = now + floor(lease / 2)
end
if held_back and in_step and waited >= longest and now >= restoring_until then
  held_back = false
  publish('C')
end

-- A request that its agent has given up on could never be given back.
local may_grant = in_step and not held_back and now <= not_after
local proven_now = may_grant and min(now, trusted_now) or 0

---- Records. Every field but the two above starts: state, token, expiry, length.

local function encode(r)
  return format(
    '%s\t%d\t%d\t%d\t%s\t%s\t%s\t%d\t%s\t%s',
    r.state, r.token, r.expires, r.length, r.owner, r.attempt, r.wanted, r.next, r.holder, r.nominee
  )
end

-- A claim can be found by its job and token.
local function index_field(name, token)
  local job = match(name, '^(c:[^\t]*)\t')
  return job and format('#%s\t%d', job, token)
end

local function indexed_name(field)
  return match(redis.call('HGET', KEYS[1], field) or '', '^i\t%d+\t%d+\t%d+\t(.*)')
end

local function unindex(name, token)
  local field = index_field(name, token)
  if field and indexed_name(field) == name then
    redis.call('HDEL', KEYS[1], field)
  end
end

local function save(name, r)
  r.text = encode(r)
  local field = index_field(name, r.token)
  if field then
    -- In a quorum two claims can share a token. It then finds neither.
    local target = (indexed_name(field) or name) == name and name or ''
    redis.call('HSET', KEYS[1], name, r.text, field, format('i\t0\t%d\t%d\t%s', r.expires, r.length, target))
  else
    redis.call('HSET', KEYS[1], name, r.text)
  end
  return r.text
end

local function load(name)
  local text = redis.call('HGET', KEYS[1], name)
  if not text then
    return nil
  end
  local state, token, expires, length, owner, attempt, wanted, next_ticket, held_by, nominee =
    match(text, '^(.)\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t(%d)\t(%d+)\t([^\t]*)\t([^\t]*)')
  local r = {
    text = text, state = state, token = tonumber(token), expires = tonumber(expires),
    length = tonumber(length), owner = owner, attempt = attempt, wanted = wanted,
    next = tonumber(next_ticket), holder = held_by, nominee = nominee,
  }
  if r.expires > now + r.length then -- the clock went back
    r.expires = now + r.length
    save(name, r)
  end
  return r
end

local function replace(name, old, state, token, expires, length, owner, attempt)
  if old then
    unindex(name, old.token)
  end
  return 'Y' .. save(name, {
    state = state, token = token, expires = expires, length = length, owner = owner,
    attempt = attempt, wanted = '0', next = 0, holder = holder, nominee = '',
  })
end

local function is_live(r)
  return r and r.state ~= 'v' and r.expires > now
end

-- Record::free_at gives the reason.
local function free_at(state, expires, length)
  local margin = state == 'f' and length / 50 or (state == 'r' or state == 'x') and length / 20
  return margin and expires + max(0, floor(longest * 3 / 100) - floor(margin)) or expires
end

local function is_over(r)
  return free_at(r.state, r.expires, r.length) <= proven_now
end

local function free(name, r, announce)
  if r.next > 0 and r.state ~= 'v' then
    r.state, r.attempt, r.length = 'v', '0', floor(lease / 4)
    r.expires = now + r.length
    save(name, r)
  else
    unindex(name, r.token)
    redis.call('HDEL', KEYS[1], name)
  end
  local message = announce and format('F%d\t%s\t%s', r.token, r.owner, name)
  if message and name == LEADER and r.state ~= 'v' and told_a_squad(message) then
    leader_was_noted = false
  elseif message then
    publish(message)
  end
end

local function sweep(count)
  local page = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', count)
  cursor = page[1]
  local fields = page[2]
  for i = 1, #fields, 2 do
    local state, token, expires, length, rest = match(fields[i + 1], '^(.)\t(%d+)\t(%d+)\t(%d+)\t()')
    if state then
      expires, length = tonumber(expires), tonumber(length)
      -- A paced claim still sets the rhythm until it is due.
      if free_at(state, expires, length) + (state == 'p' and floor(length / 10) or 0) <= proven_now then
        redis.call('HDEL', KEYS[1], fields[i])
      elseif expires > now + length then
        local tail = sub(fields[i + 1], rest)
        redis.call('HSET', KEYS[1], fields[i], format('%s\t%s\t%d\t%d\t%s', state, token, now + length, length, tail))
      end
    end
  end
end

local size, swept_for_room
local function has_room(name)
  -- Claims can fill their share without crowding out locks or jobs, and nothing crowds out a leader.
  local limit = sub(name, 1, 2) == 'c:' and capacity or capacity + floor(capacity / 8)
  size = (size or redis.call('HLEN', KEYS[1])) + 1
  if size > limit and not swept_for_room and proven_now > 0 then
    swept_for_room = true
    sweep(SWEEP_WHEN_FULL)
    size = redis.call('HLEN', KEYS[1]) + 1
  end
  return size <= limit or name == LEADER
end

---- Ops. Each answers Y (yours), T (taken), G (gone), U (unsure), F (full), D (done) or N (note).

local ops = {}

function ops.acquire(name, kind, length, owner, attempt, ticket, waits)
  length, ticket = tonumber(length), tonumber(ticket)
  local r = load(name)
  if is_live(r) and r.owner == owner and r.state == kind then
    if not may_grant then
      return 'U'
    end
    -- A second caller with the same idempotency key now relies on it, so nobody may give it back.
    r.attempt = r.attempt == attempt and attempt or owner
    r.expires = kind == 'r' and now + length or r.expires
    return 'Y' .. save(name, r)
  end
  if r and r.state == 'v' then
    if r.expires > now and (ticket == 0 or ticket > r.next) then
      return 'T' .. r.text
    end
  elseif r and not is_over(r) then
    if r.expires <= now and not may_grant then
      return 'U'
    end
    askers = askers + (name == LEADER and r.expires > now and 1 or 0)
    local goes_next = ticket > 0 and (r.next == 0 or ticket < r.next)
    if waits == '1' and (goes_next or r.wanted == '0') then
      r.wanted, r.next = '1', goes_next and ticket or r.next
      save(name, r)
      if goes_next and name == LEADER then
        publish('C')
      end
    end
    return 'T' .. r.text
  end
  if not may_grant then
    return 'U'
  end
  if not r and not has_room(name) then
    return 'F'
  end
  counter = max(counter + 1, now < LAST_TOKEN_FROM_CLOCK and now or 0)
  local expires = now + length
  if kind == 'p' then
    local due = r and r.state == 'p' and r.expires + floor(r.length / 10) or 0
    expires = min(max(now, due) + length - floor(length / 10), expires)
  end
  return replace(name, r, kind, counter, expires, length, owner, attempt)
end

function ops.keep(name, kind, length, owner, attempt, token, mode, remaining)
  length, token = tonumber(length), tonumber(token)
  local expires = now + min(tonumber(remaining), length)
  if mode == 'c' and not may_grant then
    return 'U'
  end
  if name == LEADER then
    askers, crowd = 0, max(askers, floor(crowd / 2))
  end
  local r = load(name)
  if r and r.owner == owner and r.state == kind then
    if r.token ~= token then
      unindex(name, r.token)
      r.token = token
    end
    -- A lock that was extended has several agents to write it back, and the latest end stands.
    if attempt ~= owner and sub(name, 1, 2) == 'l:' then
      r.attempt = attempt
    end
    local sole_keeper = attempt == owner and r.attempt == owner
    if kind == 'r' or (mode ~= 'c' and (sole_keeper or expires > r.expires)) then
      r.expires, r.length = expires, length
    end
    return 'Y' .. save(name, r)
  end
  local restores = mode ~= 'c' and held_back and (not r or r.token < token)
  local joins = mode == 'j' and may_grant and (not r or r.state == 'v' or is_over(r))
  if restores or joins then
    return replace(name, r, kind, token, expires, length, owner, attempt)
  end
  if is_live(r) then
    return 'T' .. r.text
  end
  return mode == 'j' and 'U' or 'G'
end

function ops.release(name, attempt, ticket, quiet)
  local r = load(name)
  if r and r.attempt == attempt then
    free(name, r, quiet == '0' and (r.wanted == '1' or name == LEADER))
  elseif r and r.next > 0 and r.next == tonumber(ticket) then
    if r.state == 'v' then
      free(name, r, true)
    else
      r.next = 0
      save(name, r)
    end
  end
  return 'D'
end

function ops.extend(name, token, length, attempt, ours)
  if held_back and ours == '0' then
    return 'U' -- the record may be from an old snapshot
  end
  local r = load(name)
  if not is_live(r) or r.token ~= tonumber(token) or r.state == 'x' then
    return held_back and not (r and r.token > tonumber(token)) and 'U' or 'G'
  end
  if r.state == 'r' then
    return 'T' .. r.text
  end
  r.attempt, r.length = attempt, length == '0' and r.length or tonumber(length)
  r.expires = now + r.length
  return 'Y' .. save(name, r)
end

function ops.revoke(name, token, ours)
  if match(name, '^c:[^\t]*$') then
    name = indexed_name('#' .. name .. '\t' .. token) or ''
  end
  local r = load(name)
  if not is_live(r) or r.token ~= tonumber(token) then
    if held_back and not (r and r.token > tonumber(token)) then
      return ours == '1' and 'D' or 'U'
    end
    return 'G'
  end
  if (r.state == 'r' or r.state == 'x') and ours == '0' then
    -- Its holder may say yes until its deadline.
    r.state = 'x'
    save(name, r)
  else
    free(name, r, r.wanted == '1' or ours == '0')
  end
  return 'D'
end

function ops.peek(name)
  local r = load(name)
  return is_live(r) and 'T' .. r.text or held_back and 'U' or 'G'
end

function ops.nominate(name, nominee)
  local r = load(name)
  if not is_live(r) then
    return 'G'
  end
  r.nominee, r.next = nominee, 0
  save(name, r)
  publish('C')
  return 'D'
end

-- Versions are too long for Lua's numbers, so they come padded and compare as text.
function ops.note(name, version, text)
  local field = 'n:' .. name
  local had, expires, had_text = match(redis.call('HGET', KEYS[1], field) or '', '^n\t(%d+)\t(%d+)\t%d+\t(.*)')
  local newer = text ~= '' and (not had or version > had)
  if newer then
    had, had_text = version, text
    if name == LEADER and crowd >= SMALLEST_CROWD then
      leader_was_noted = true
    else
      publish('N' .. name)
    end
  end
  if not had then
    return 'N0\t'
  end
  if newer or tonumber(expires) < now + NOTE_LIFE / 2 then
    redis.call('HSET', KEYS[1], field, format('n\t%s\t%d\t%d\t%s', had, now + NOTE_LIFE, NOTE_LIFE, had_text))
  end
  local lacks = had > version or (had == version and text ~= '' and text ~= had_text)
  return 'N' .. had .. '\t' .. (lacks and had_text or '')
end

----

local reply = { now, epoch, held_back and 1 or 0, longest, 0, 0, '' }
local at = HEADER + 1
while ARGV[at] do
  local op = ARGV[at]
  reply[#reply + 1] = ops[op](unpack(ARGV, at + 1, at + ARITY[op]))
  at = at + ARITY[op] + 1
end
if leader_was_noted then
  publish('N' .. LEADER)
end
if sweep_count > 0 and proven_now > 0 then
  sweep(sweep_count)
end
redis.call('HSET', KEYS[1], 'group', format(
  '%s %d %d %d %d %d %d %s %d %d %s',
  epoch, held_back and 1 or 0, now, counter, longest, longest_at, restoring_until, cursor, askers, crowd, mark
))

local leader = load(LEADER)
reply[5], reply[6], reply[7] = counter, crowd, leader and leader.text or ''
return reply
