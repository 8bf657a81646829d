-- One call of one agent: checks that the group's history is unbroken, then runs a batch of ops.
-- Start reading at main(), at the end. docs/architecture.md describes the hash and the rules.
-- Some proxies read the source, and need each command's name and KEYS[1] written out.

local SECOND = 1000000
local DAY = 86400 * SECOND

local FORMAT = '1'
local LEADER = 'leader'
local CLOCK_TOLERANCE = 10000
local UNUSED_LIFE = 35 * DAY -- of the notes and of the group's own fields
local LAST_TOKEN_FROM_CLOCK = 8e15 -- a wildly wrong clock must not push tokens past 2^53
local SWEEP_WHEN_FULL = 512
local PAUSE_WHEN_FULL = SECOND / 4
local SMALLEST_CROWD = 32
local RAISERS_BYTES = 256 -- a dozen ids
local JOURNAL_PAGES = 1024
local JOURNAL_PAGE_BYTES = 1024
local NAMES_PER_READ = 256
local SQUADS = 16 -- each agent also listens to one of these channels

-- A record's attempt, once more than one agent may have an end for it.
local SHARED = '0'

-- Who relies on the longest lease, once that can no longer be told.
local UNKNOWN_RAISERS = '0'

-- wire::Priority. Each but the first may fill the hash this far past its capacity.
local FIRST = 'first'
local HEADROOM = { high = 1 / 4, normal = 1 / 8, bulk = 0 }

-- No agent writes more than these, so a field that holds more is garbage.
local LARGEST_TOKEN = 9e15
local LARGEST_TIME = 2 ^ 62
local LARGEST_ID = '18446744073709551615'
local LONGEST_RENEWED = DAY
local LONGEST_FIXED = 50 * 366 * DAY

local format, match, sub, tonumber = string.format, string.match, string.sub, tonumber
local max, min, floor = math.max, math.min, math.floor

-- What this call knows. main() sets each before it is read.
local request -- the agent's arguments
local now -- Redis's clock, which never goes back within an epoch
local group -- the field of that name, which every version of the agent reads and writes
local extra -- the field of that name: what group has no room for
local run -- what the ops of this call have done so far

local function get(field)
  return redis.call('HGET', KEYS[1], field) or ''
end

local function set(field, value)
  redis.call('HSET', KEYS[1], field, value)
end

local function delete(field)
  redis.call('HDEL', KEYS[1], field)
end

-- Publishing may be denied. Waiters then find out by their next beat.
local function publish(message)
  redis.pcall('PUBLISH', KEYS[1], message)
end

-- Ids are too long for Lua's numbers, so they stay text.
local function is_id(digits)
  return #digits < #LARGEST_ID or (#digits == #LARGEST_ID and digits <= LARGEST_ID)
end

-- Every field but format and group starts with these four parts, so that one sweep serves all.
local function expiring(state, token, length, rest)
  return format('%s\t%d\t%d\t%d\t%s', state, token, now + length, length, rest)
end

---- The group's own fields

local function read_group(text)
  local epoch, held_back, clock, counter, longest, longest_at, restoring_until, cursor, askers, crowd, mark =
    match(text, '^(%d+) ([01]) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d%d?%d?%d?%d?%d?) (%d%d?%d?%d?%d?%d?) (%S*)')
  counter, longest = tonumber(counter or 0), tonumber(longest or 0)
  if not (epoch and is_id(epoch) and is_id(cursor) and counter < LARGEST_TOKEN and longest <= LONGEST_RENEWED) then
    return { counter = 0, longest = 0, askers = 0, crowd = 0 }
  end
  return {
    epoch = epoch, held_back = held_back == '1', clock = tonumber(clock), counter = counter, longest = longest,
    longest_at = min(tonumber(longest_at), now), restoring_until = min(tonumber(restoring_until), now + longest),
    cursor = cursor, askers = tonumber(askers), crowd = tonumber(crowd), mark = mark,
  }
end

local EXTRA = '^e\t0\t%d+\t%d+\t(%d+) (%d+) (%d+) ([01]) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) ([%d,]+)\t(.*)'

-- An older agent's releases leave no tombstones, so nobody copies until it has been gone for a lease.
local function no_copiers()
  return { { id = '0', expires = now + group.longest }, { id = '0', expires = now + group.longest } }
end

local function read_extra(text)
  local clock, swept_at, page, is_page_open, copied, first, first_until, second, second_until, shorter, raised_at,
    raisers, cause = match(text, EXTRA)
  if not clock or #page > 16 or #copied > 16 then
    -- The journal starts from a number that no copier can be at.
    return {
      swept_at = 0, page = now, is_page_open = false, copied = group.counter, copiers = no_copiers(),
      shorter = 0, raised_at = 0, raisers = UNKNOWN_RAISERS, cause = '',
    }
  end
  local read = {
    swept_at = min(tonumber(swept_at), now), page = tonumber(page), is_page_open = is_page_open == '1',
    copied = tonumber(copied),
    copiers = {
      { id = first, expires = min(tonumber(first_until), now + group.longest) },
      { id = second, expires = min(tonumber(second_until), now + group.longest) },
    },
    shorter = min(tonumber(shorter), group.longest), raised_at = min(tonumber(raised_at), now), raisers = raisers,
    cause = group.held_back and cause or '',
  }
  -- An older agent moves the clock in group only, and keeps no journal. A missing page says so.
  if tonumber(clock) ~= group.clock then
    read.page, read.is_page_open, read.copied, read.raisers = read.page + 1, false, group.counter, UNKNOWN_RAISERS
    read.copiers = no_copiers()
  end
  return read
end

local function save_group()
  local group_text = format(
    '%s %d %d %d %d %d %d %s %d %d %s',
    group.epoch, group.held_back and 1 or 0, now, group.counter, group.longest, group.longest_at,
    group.restoring_until, group.cursor, min(group.askers, 999999), group.crowd, group.mark
  )
  local first, second = extra.copiers[1], extra.copiers[2]
  local extra_text = expiring('e', 0, UNUSED_LIFE, format(
    '%d %d %d %d %d %s %d %s %d %d %d %s\t%s',
    now, extra.swept_at, extra.page, extra.is_page_open and 1 or 0, extra.copied,
    first.id, first.expires, second.id, second.expires, extra.shorter, extra.raised_at, extra.raisers, extra.cause
  ))
  redis.call('HSET', KEYS[1], 'group', group_text, 'extra', extra_text)
end

---- Epochs and hold-backs

-- An address in the server's memory tells one process from another, whatever a proxy makes of INFO.
local function fingerprint()
  return sub(redis.sha1hex(tostring(redis.call)), 1, 16)
end

local function has_other_mark()
  return request.mark ~= '' and request.mark ~= group.mark
end

-- Why the hash may lack a lease that was granted, if it may.
local function cause_for_doubt(is_other_process)
  if not group.epoch then
    return 'missing'
  elseif has_other_mark() or is_other_process then
    return 'server'
  elseif request.unproven then
    return 'unproven'
  elseif now + CLOCK_TOLERANCE < group.clock then
    return 'clock'
  elseif group.epoch == request.epoch and group.clock < request.last_seen then
    return 'rollback'
  elseif string.find(request.suspects, ' ' .. group.epoch .. ' ', 1, true) then
    return 'suspect'
  end
end

-- Whether the agent has seen this epoch before, so that what it remembers applies.
local function is_in_step()
  return group.epoch == request.epoch
end

-- A new epoch takes what each agent remembers of the last one.
local function take_agents_memory()
  group.longest = max(group.longest, request.longest)
  if request.longest > extra.shorter then
    extra.raisers = UNKNOWN_RAISERS
  end
  if request.token_ceiling > group.counter and request.token_ceiling < LAST_TOKEN_FROM_CLOCK then
    group.counter = request.token_ceiling
    -- Others can allow for the clock's advance by themselves, but not for a leap beyond it.
    if group.counter > now + 2 * group.longest then
      publish('C')
    end
  end
end

-- It is saved at once, as a script that fails halfway is not rolled back.
local function begin_epoch(cause)
  group.epoch, group.held_back, group.mark = request.nonce, true, request.mark
  group.longest_at, group.restoring_until, group.cursor = now, 0, '0'
  extra.cause, extra.copied, extra.raisers = cause, group.counter, UNKNOWN_RAISERS
  set('format', FORMAT)
  save_group()
  publish('C')
end

local function check_history(server_text)
  local present = request.by_fingerprint and fingerprint()
  local expires, stored = match(server_text, '^s\t0\t(%d+)\t%d+\t(%x+)')
  local is_other_process = present and present ~= stored
  local cause = cause_for_doubt(is_other_process)
  if cause then
    begin_epoch(cause)
  else
    now = max(now, group.clock)
  end
  if is_other_process or (present and tonumber(expires) < now + UNUSED_LIFE / 2) then
    set('server', expiring('s', 0, UNUSED_LIFE, present))
  end
  group.counter = max(group.counter, request.highest_token)
  if group.held_back and not is_in_step() then
    take_agents_memory()
  end
end

---- The longest lease in use, which is how long a hold-back lasts. While it is above the one before it
---- (extra.shorter), extra.raisers lists the agents that use it, between commas.

local function raise_longest()
  extra.shorter, extra.raised_at = group.longest, now
  extra.raisers = group.longest > 0 and ',' or UNKNOWN_RAISERS
  group.longest = request.lease
  if extra.shorter > 0 then
    publish('C')
  end
end

local function add_raiser()
  if extra.raisers ~= UNKNOWN_RAISERS and not string.find(extra.raisers, ',' .. request.agent .. ',', 1, true) then
    extra.raisers = #extra.raisers < RAISERS_BYTES and extra.raisers .. request.agent .. ',' or UNKNOWN_RAISERS
  end
end

local function lower_longest(lease)
  group.longest, group.longest_at = lease, now
  extra.shorter, extra.raisers = 0, UNKNOWN_RAISERS
end

local function track_longest_lease()
  -- A stepped clock can't show that it is unused.
  local is_unused = min(now, request.trusted_now) > group.longest_at + 3 * group.longest
  if request.leaving and group.longest > 0 then
    extra.raisers = string.gsub(extra.raisers, ',' .. request.agent .. ',', ',')
    if extra.raisers == ',' then
      lower_longest(extra.shorter)
    end
  elseif request.lease >= group.longest then
    if request.lease > group.longest then
      raise_longest()
    end
    group.longest_at = now
    add_raiser()
  elseif is_unused and is_in_step() and not group.held_back then
    lower_longest(request.lease)
  elseif extra.shorter > 0 then
    extra.shorter = max(extra.shorter, request.lease)
  end
end

-- The others must have heard of a longer lease before anything relies on their holding back for it.
local function is_lease_known()
  return request.lease <= extra.shorter or now >= extra.raised_at + extra.shorter
end

-- A fixed lease no longer than its agent's relies on the hold-back even after that agent has left.
local function rely_on_hold_back(length)
  if length > extra.shorter and length <= request.lease then
    extra.raisers = UNKNOWN_RAISERS
  end
end

---- What this call may do

local function has_waited_out_hold_back()
  return is_in_step() and request.waited >= group.longest
end

local function advance_hold_back()
  -- An agent that has only now met this epoch has yet to start its write-backs.
  if request.restoring or (request.has_fixed and not is_in_step()) then
    group.restoring_until = now + floor(request.lease / 2)
  end
  if has_waited_out_hold_back() and now >= group.restoring_until then
    group.held_back, extra.cause = false, ''
    publish('C')
  end
end

-- What is granted to a request that its agent has given up on, or exits after, is never given back.
local function may_promise()
  return is_in_step() and now <= request.not_after and not request.leaving and is_lease_known()
end

-- Past its time, a hold-back goes on only for fixed leases that are still being written back.
local function may_grant(priority)
  return may_promise() and (not group.held_back or (priority == FIRST and has_waited_out_hold_back()))
end

---- The journal: the names of the fields that the copiers must read again, in a ring of pages

local function page_field(page)
  return format('+%d', page % JOURNAL_PAGES)
end

local function read_page(page)
  local number, names = match(get(page_field(page)), '^j\t(%d+)\t%d+\t%d+\t(.*)')
  return number and tonumber(number) == page and names
end

-- The copiers scan the whole hash after a hold-back.
local function journal(field)
  if not group.held_back then
    run.changed[#run.changed + 1] = field
  end
end

local function save_journal()
  local names = table.concat(run.changed, '\n')
  local earlier = extra.is_page_open and read_page(extra.page)
  if earlier then
    names = earlier .. '\n' .. names
  else
    extra.page = extra.page + 1
    if extra.page % (JOURNAL_PAGES / 4) == 0 then
      publish('C') -- an idle copier would fall behind before its next beat
    end
  end
  extra.is_page_open = #names < JOURNAL_PAGE_BYTES
  set(page_field(extra.page), expiring('j', extra.page, 2 * group.longest, names))
end

-- Returns whether this agent is one of the two copiers. A place is the first caller's once it is free.
local function is_copier()
  local free_place
  for _, place in ipairs(extra.copiers) do
    if place.id == request.agent and request.leaving then
      place.id, place.expires = '0', 0
      publish('C')
    elseif place.id == request.agent then
      place.expires = now + request.lease
      return true
    elseif place.expires <= now then
      free_place = place
    end
  end
  if not free_place or request.leaving then
    return false
  end
  free_place.id, free_place.expires = request.agent, now + request.lease
  return true
end

---- Records

local function encode(r)
  return format(
    '%s\t%d\t%d\t%d\t%s\t%s\t%s\t%d\t%s\t%s',
    r.state, r.token, r.expires, r.length, r.owner, r.attempt, r.wanted, r.next, r.holder, r.nominee
  )
end

local function decode(text)
  local state, token, expires, length, owner, attempt, wanted, next_ticket, holder, nominee =
    match(text, '^([rfpxv])\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t(%d+)\t([01])\t(%d+)\t([^\t]*)\t([^\t]*)')
  if not state then
    return nil
  end
  local r = {
    text = text, state = state, token = tonumber(token), expires = tonumber(expires), length = tonumber(length),
    owner = owner, attempt = attempt, wanted = wanted, next = tonumber(next_ticket), holder = holder, nominee = nominee,
  }
  local longest = (state == 'f' or state == 'p') and LONGEST_FIXED or LONGEST_RENEWED
  local are_times_sound = r.expires < LARGEST_TIME and r.next < LARGEST_TIME and r.length <= longest
  return are_times_sound and r.token < LARGEST_TOKEN and is_id(owner) and is_id(attempt) and r or nil
end

-- A claim can be found by its job and token.
local function index_field(name, token)
  local job = match(name, '^(c:[^\t]*)\t')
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
    -- In a quorum two claims can share a token. It then finds neither.
    local target = (indexed_name(field) or name) == name and name or ''
    redis.call('HSET', KEYS[1], name, r.text, field, format('i\t0\t%d\t%d\t%s', r.expires, r.length, target))
  else
    set(name, r.text)
  end
  return r.text
end

local function is_fixed(r)
  return r.state == 'f' or r.state == 'p'
end

local function is_claim(name)
  return match(name, '^[ct]:')
end

-- A hold-back covers a lease no longer than the agent's, so only one that has a copy already needs more.
local function journal_if_long(name, r)
  if is_fixed(r) and (r.length > request.lease or r.token <= extra.copied) then
    journal(name)
  end
end

local function load(name)
  local text = redis.call('HGET', KEYS[1], name)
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

-- Stores r, which needs no more than its state, token, expiry, length, owner and attempt.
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

local function is_live(r)
  return r and r.state ~= 'v' and r.expires > now
end

-- Only a call that may grant can rely on this. Record::free_at gives the reason for the margin.
local function has_expired(state, expires, length)
  local watched, trusted = group.longest, request.trusted_now
  if length <= request.lease then
    watched, trusted = request.lease, request.trusted_for_lease
  end
  local margin = state == 'f' and length / 50 or (state == 'r' or state == 'x') and length / 20
  local free_at = margin and expires + max(0, floor(watched * 3 / 100) - floor(margin)) or expires
  return free_at <= min(now, trusted)
end

-- Waking a whole crowd would delay the one that wins. A squad is told, and the winner tells the rest.
local function told_a_squad(message)
  local channel = group.crowd >= SMALLEST_CROWD and format('%s:%d', KEYS[1], now % SQUADS)
  local told = channel and redis.pcall('PUBLISH', channel, message)
  return type(told) == 'number' and told > 0
end

local function free(name, r, announce)
  if r.next > 0 and r.state ~= 'v' then
    r.state, r.attempt, r.length = 'v', '0', floor(request.lease / 4)
    r.expires = now + r.length
    save(name, r)
  else
    unindex(name, r.token)
    delete(name)
  end
  local message = announce and format('F%d\t%s\t%s', r.token, r.owner, name)
  if message and name == LEADER and r.state ~= 'v' and told_a_squad(message) then
    run.leader_was_noted = false
  elseif message then
    publish(message)
  end
end

---- Tombstones: a fixed lease that was released must not be written back from a stale copy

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

-- Releases come in any number. Past `share` of the hash's capacity, their tombstones last only a little while.
local function bury(name, owner, token, left, share)
  if left > shortest_tombstone() and redis.call('HLEN', KEYS[1]) > request.capacity * (share or 1 / 2) then
    left = shortest_tombstone()
  end
  local field = tombstone_field(name, owner)
  set(field, expiring('g', token, left, ''))
  journal(field)
  return 'B' .. encode_tombstone(name, owner, token, left)
end

-- Frees r for its owner, and leaves a tombstone if another agent may have it too.
local function give_back(name, r, announce, is_ours)
  local has_other_keeper = is_fixed(r) and (not is_ours or r.attempt == SHARED)
  local outcome = 'D'
  local is_copied = is_fixed(r) and r.token <= extra.copied
  if has_other_keeper or is_copied then
    -- A copy may be from before the lease was shortened. A lock that only the copiers have needs least.
    local left = max(r.expires - now, is_copied and shortest_tombstone() or 0)
    outcome = bury(name, r.owner, r.token, left, not (has_other_keeper or is_claim(name)) and 1 / 32)
  end
  free(name, r, announce or has_other_keeper)
  return outcome
end

---- Room

local function sweep(count)
  local page = redis.call('HSCAN', KEYS[1], group.cursor, 'COUNT', count)
  group.cursor = page[1]
  local fields = page[2]
  for i = 1, #fields, 2 do
    local state, token, expires, length, rest = match(fields[i + 1], '^(.)\t(%d+)\t(%d+)\t(%d+)\t()')
    if state then
      expires, length = tonumber(expires), tonumber(length)
      -- A paced claim still sets the rhythm for a period after it is due.
      if has_expired(state, expires + (state == 'p' and length + floor(length / 10) or 0), length) then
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
  run.size = redis.call('HLEN', KEYS[1])
  extra.swept_at = before - run.size < SWEEP_WHEN_FULL / 8 and now or 0
end

local function has_room(priority)
  if priority == FIRST then
    return true
  end
  local limit = request.capacity + floor(request.capacity * HEADROOM[priority])
  run.size = run.size or redis.call('HLEN', KEYS[1])
  if run.size >= limit then
    sweep_for_room()
  end
  local has = run.size < limit
  run.size = run.size + (has and 1 or 0)
  return has
end

---- Ops. Each answers Y (yours), T (taken), G (gone), U (unsure), F (full), D (done), B (buried) or
---- N (note). A copier's reads answer with a list.

local ops = {}

local function join_waiters(name, r, ticket)
  local goes_next = ticket > 0 and (r.next == 0 or ticket < r.next)
  if goes_next or r.wanted == '0' then
    r.wanted, r.next = '1', goes_next and ticket or r.next
    save(name, r)
  end
  if goes_next and name == LEADER then
    publish('C')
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

function ops.acquire(name, kind, length, owner, priority, ticket, waits, age)
  length, ticket = tonumber(length), tonumber(ticket)
  local r = load(name)
  if r and r.state == 'p' and r.length ~= length then
    change_period(name, r, length)
  end
  local is_open = may_grant(priority)
  if is_live(r) and r.owner == owner and r.state == kind then
    if not is_open then
      return 'U'
    end
    r.expires = kind == 'r' and now + length or r.expires
    return 'Y' .. save(name, r)
  end
  if r and r.state == 'v' then
    if r.expires > now and (ticket == 0 or ticket > r.next) then
      return 'T' .. r.text
    end
  elseif r and not (is_open and has_expired(r.state, r.expires, r.length)) then
    if r.expires <= now and not is_open then
      return 'U'
    end
    group.askers = group.askers + (name == LEADER and r.expires > now and 1 or 0)
    if waits == '1' then
      join_waiters(name, r, ticket)
    end
    return 'T' .. r.text
  end
  if not is_open then
    return 'U'
  end
  if not r and not has_room(priority) then
    return 'F'
  end
  group.counter = max(group.counter + 1, now < LAST_TOKEN_FROM_CLOCK and now or 0)
  if kind ~= 'r' then
    rely_on_hold_back(length)
  end
  local expires = kind == 'p' and paced_expiry(r, length, tonumber(age)) or now + length
  return 'Y' .. replace(name, r, {
    state = kind, token = group.counter, expires = expires, length = length, owner = owner, attempt = owner,
  })
end

local function is_held_by(r, kind, owner)
  return r and r.state == kind and r.owner == owner
end

-- The followers that asked between two of the leader's renewals are a measure of the crowd.
local function count_crowd(name)
  if name == LEADER then
    group.askers, group.crowd = 0, max(group.askers, floor(group.crowd / 2))
  end
end

-- Stores the agreed token in a grant that nobody has been told of.
function ops.confirm(name, kind, length, owner, priority, token)
  local r = load(name)
  if not may_grant(priority) then
    return 'U'
  end
  if not is_held_by(r, kind, owner) then
    return is_live(r) and 'T' .. r.text or 'G'
  end
  count_crowd(name)
  set_token(name, r, tonumber(token))
  r.expires = kind == 'r' and now + tonumber(length) or r.expires
  return 'Y' .. save(name, r)
end

-- Also writes the lease back during a hold-back. One that joins takes a free place on a quorum's server.
function ops.renew(name, kind, length, owner, priority, token, joins)
  length, token = tonumber(length), tonumber(token)
  local r = load(name)
  count_crowd(name)
  if is_held_by(r, kind, owner) then
    set_token(name, r, token)
    r.expires, r.length = now + length, length
    return 'Y' .. save(name, r)
  end
  local was_lost = group.held_back and (not r or r.token < token)
  local is_free = not r or r.state == 'v' or has_expired(r.state, r.expires, r.length)
  if was_lost or (joins == '1' and may_grant(priority) and is_free) then
    return 'Y' .. replace(name, r, {
      state = kind, token = token, expires = now + length, length = length, owner = owner, attempt = owner,
    })
  end
  if is_live(r) then
    return 'T' .. r.text
  end
  return joins == '1' and 'U' or 'G'
end

-- The server has the lease already. Only an agent that alone has set its end may bring that forward.
local function merge(name, r, restored, source)
  local is_sole_keeper = source ~= 'copy' and r.attempt == restored.attempt and r.attempt ~= SHARED
  if is_sole_keeper or restored.expires > r.expires then
    r.expires, r.length = restored.expires, restored.length
    journal_if_long(name, r)
  end
  if r.attempt ~= restored.attempt then
    r.attempt = SHARED
  end
  if source ~= 'copy' then
    set_token(name, r, restored.token)
  end
  save(name, r)
end

-- Writes a fixed lease back. wire::Source says whose word it is.
function ops.restore(name, kind, token, length, owner, attempt, holder, left, source)
  local restored = {
    state = kind, token = tonumber(token), expires = now + min(tonumber(left), tonumber(length)),
    length = tonumber(length), owner = owner, attempt = attempt, holder = holder ~= '' and holder or nil,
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
  return bury(name, owner, tonumber(token), tonumber(left))
end

-- `length` is that of a fixed lease, and zero for a renewed one.
function ops.release(name, owner, ticket, quiet, length)
  local r = load(name)
  if r and r.attempt == owner then
    return give_back(name, r, quiet == '0' and (r.wanted == '1' or name == LEADER), true)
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
    return bury(name, owner, group.counter, tonumber(length)) -- a copier may still write it back
  end
  return 'D'
end

-- Whether a record with this token is missing only because it has not been written back yet.
local function may_come_back(r, token)
  return group.held_back and not (r and r.token > token)
end

-- Only the sole keeper's next request may shorten a lock: `previous` is the attempt that it last stored.
-- Any other may be a late copy, or may leave another agent counting on the later end.
function ops.extend(name, token, length, attempt, ours, previous)
  token = tonumber(token)
  local r = load(name)
  if not may_promise() or (group.held_back and ours == '0') then
    return 'U' -- in a hold-back, the record may be from an old snapshot
  end
  if not is_live(r) or r.token ~= token or r.state == 'x' then
    return may_come_back(r, token) and 'U' or 'G'
  end
  if r.state == 'r' then
    return 'T' .. r.text
  end
  length = length == '0' and r.length or tonumber(length)
  rely_on_hold_back(length)
  local is_next = r.attempt == previous and previous ~= SHARED
  if is_next or now + length > r.expires then
    r.expires, r.length = now + length, length
  end
  r.attempt = (is_next or r.attempt == attempt) and attempt or SHARED
  journal_if_long(name, r)
  return 'Y' .. save(name, r)
end

-- `owner` is empty unless this agent holds the lease. `length` is as for release.
function ops.revoke(name, token, owner, length)
  local is_ours = owner ~= ''
  if match(name, '^c:[^\t]*$') then
    name = indexed_name('#' .. name .. '\t' .. token) or ''
  end
  token = tonumber(token)
  local r = load(name)
  if not is_live(r) or (r.token ~= token and r.owner ~= owner) then
    if not may_come_back(r, token) then
      return 'G'
    elseif not is_ours then
      return 'U'
    end
    return length == '0' and 'D' or bury(name, owner, token, tonumber(length))
  end
  if (r.state == 'r' or r.state == 'x') and not is_ours then
    -- Its holder may say yes until its deadline.
    r.state = 'x'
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

-- Versions are too long for Lua's numbers, so they come padded and compare as text.
function ops.note(name, version, text)
  local field = 'n:' .. name
  local had, expires, had_text = match(get(field), '^n\t(%d+)\t(%d+)\t%d+\t(.*)')
  had = had and is_id(had) and had
  local is_newer = text ~= '' and (not had or version > had)
  if is_newer then
    had, had_text = version, text
    if name == LEADER and group.crowd >= SMALLEST_CROWD then
      run.leader_was_noted = true
    else
      publish('N' .. name)
    end
  end
  if not had then
    return 'N0\t'
  end
  if is_newer or tonumber(expires) < now + UNUSED_LIFE / 2 then
    set(field, format('n\t%s\t%d\t%d\t%s', had, now + UNUSED_LIFE, UNUSED_LIFE, had_text))
  end
  local agent_lacks_it = had > version or (had == version and text ~= '' and text ~= had_text)
  return 'N' .. had .. '\t' .. (agent_lacks_it and had_text or '')
end

-- Sorts `fields`, which holds names and values in turn, into live fixed leases, tombstones and names with neither.
local function copy(fields, page, cursor, is_complete)
  local leases, tombstones, over = {}, {}, {}
  for i = 1, #fields, 2 do
    local field, text = fields[i], fields[i + 1] or ''
    local state = sub(text, 1, 1)
    local r = (state == 'f' or state == 'p') and decode(text)
    local owner, name = match(field, '^g:(%d+)\t(.+)')
    local tombstone = owner and is_id(owner) and read_tombstone(text)
    if r and r.expires > now then
      leases[#leases + 1], leases[#leases + 2] = field, text
    elseif tombstone then
      tombstones[#tombstones + 1] = encode_tombstone(name, owner, tombstone.token, tombstone.left)
    elseif match(field, '^[lct]:') then
      over[#over + 1] = field
      if text ~= '' and not decode(text) then
        load(field) -- garbage must be found while other agents still have their copies
      end
    end
  end
  -- Later changes go in a new page, and releasing anything granted so far leaves a tombstone.
  extra.copied = max(extra.copied, group.counter)
  extra.is_page_open = extra.is_page_open and page < extra.page
  return { page, cursor, is_complete and 1 or 0, leases, tombstones, over }
end

function ops.scan(cursor)
  local found = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', NAMES_PER_READ)
  return copy(found[2], extra.page, found[1], found[1] == '0')
end

-- Reads what the pages after `page` name, or answers G if one of them is missing.
function ops.follow(page)
  page = tonumber(page)
  local names, is_named = {}, {}
  while page < extra.page and #names < NAMES_PER_READ do
    page = page + 1
    local listed = read_page(page)
    if not listed then
      return 'G'
    end
    for name in string.gmatch(listed, '[^\n]+') do
      if not is_named[name] then
        is_named[name], names[#names + 1] = true, name
      end
    end
  end
  if #names == 0 or #names > 4 * NAMES_PER_READ then
    return 'G' -- no agent wrote such a journal
  end
  local fields = {}
  for i, text in ipairs(redis.call('HMGET', KEYS[1], unpack(names))) do
    fields[2 * i - 1], fields[2 * i] = names[i], text
  end
  return copy(fields, page, '0', page == extra.page)
end

---- The call

local HEADER = 23
local ARITY = {
  acquire = 8, confirm = 6, renew = 7, restore = 9, bury = 4, release = 5, extend = 6, revoke = 4, peek = 1,
  nominate = 2, note = 3, scan = 1, follow = 1,
}

-- wire::Request, wire::Memory and script::Context say what each means.
local function read_request()
  local args = ARGV
  return {
    mark = args[1], mark_is_fresh = args[2] == '1', unproven = args[3] == '1', by_fingerprint = args[4] == '1',
    holder = args[5], nonce = args[6], epoch = args[7], suspects = args[8], last_seen = tonumber(args[9]),
    longest = tonumber(args[10]), token_ceiling = tonumber(args[11]), waited = tonumber(args[12]),
    trusted_now = tonumber(args[13]), not_after = tonumber(args[14]), lease = tonumber(args[15]),
    highest_token = tonumber(args[16]), restoring = args[17] == '1', sweep = tonumber(args[18]),
    capacity = tonumber(args[19]), agent = args[20], has_fixed = args[21] == '1', leaving = args[22] == '1',
    trusted_for_lease = tonumber(args[23]),
  }
end

local function run_ops()
  local outcomes, at = {}, HEADER + 1
  while ARGV[at] do
    local op = ARGV[at]
    outcomes[#outcomes + 1] = ops[op](unpack(ARGV, at + 1, at + ARITY[op]))
    at = at + ARITY[op] + 1
  end
  if run.leader_was_noted then
    publish('N' .. LEADER)
  end
  return outcomes
end

local function main()
  -- A full Redis refuses a script's first growing write, but none after another write.
  delete('')
  local time = redis.call('TIME')
  now = tonumber(time[1]) * SECOND + tonumber(time[2])
  local stored = redis.call('HMGET', KEYS[1], 'format', 'group', 'extra', 'server')
  if stored[1] ~= FORMAT and match(stored[1] or '', '^%d+$') then
    return redis.error_reply('FORMAT ' .. stored[1])
  end
  request, run = read_request(), { changed = {} }
  group = read_group(stored[1] == FORMAT and stored[2] or '')
  extra = read_extra(stored[3] or '')
  if group.epoch and has_other_mark() and not request.mark_is_fresh then
    -- The agent's reading may be the older one. If it moved the mark, agents would fight over it.
    return 0
  end

  check_history(stored[4] or '')
  if not group.clock and stored[2] then
    extra.cause = 'unreadable\t' .. (stored[1] == FORMAT and 'group' or 'format')
  end
  track_longest_lease()
  if group.held_back then
    advance_hold_back()
  end
  local outcomes = run_ops()
  if request.sweep > 0 and request.trusted_for_lease > 0 and may_grant() then
    sweep(request.sweep)
  end
  local leader = load(LEADER)
  if #run.changed > 0 then
    save_journal()
  end
  local journal_page = is_copier() and extra.page or 0
  save_group()
  return {
    now, group.epoch, group.held_back and 1 or 0, extra.cause, group.longest, group.counter, group.crowd,
    journal_page, leader and leader.text or '', outcomes,
  }
end

return main()
