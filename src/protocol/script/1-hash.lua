-- The group's hash, and its own two fields. The files of this folder are one script, in the order of their
-- names, after the constants in script.rs. Start reading at main(), in the last. docs/safety.md has the rules.
-- Some proxies read the source, and need each command's name and KEYS[1] written out.
-- Where every call reads digits, `digits + 0` makes the number, in half the time of tonumber.

local SECOND = 1000000
local DAY = 86400 * SECOND

local UNUSED_LIFE = 35 * DAY -- of the registers and of the group's own fields
local UNUSED_AFTER_LEASES = 3 -- a value in those fields that no call has borne out for so long is let go
local LAST_TOKEN_FROM_CLOCK = 8e15 -- a wildly wrong clock must not push tokens past 2^53

-- Who relies on the longest lease, once that can no longer be told.
local UNKNOWN_RAISERS = '0'

local FIRST = 'first' -- wire::Priority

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

---- The hash. Each command costs Redis time, and on some services money, so fields are read and written together

local MOST_UNSAVED = 1024 -- a command's arguments must fit on Lua's stack

local known -- the text of each field that this call has read or written, or false if there is no such field
local unsaved, is_unsaved -- those that it has yet to write, in order and by name
local messages -- what it has yet to publish

local function forget_fields()
  known, unsaved, is_unsaved, messages = {}, {}, {}, {}
end

local function save_fields()
  local values, deleted = {}, {}
  for i = 1, #unsaved do
    local field = unsaved[i]
    if known[field] then
      local count = #values
      values[count + 1], values[count + 2] = field, known[field]
    else
      deleted[#deleted + 1] = field
    end
  end
  unsaved, is_unsaved = {}, {}
  if #deleted > 0 then
    redis.call('HDEL', KEYS[1], unpack(deleted))
  end
  -- A full Redis refuses a script's first growing write, but none after another write.
  if #values > 0 and type(redis.pcall('HSET', KEYS[1], unpack(values))) ~= 'number' then
    redis.call('HDEL', KEYS[1], '')
    redis.call('HSET', KEYS[1], unpack(values))
  end
end

local function read(field)
  if known[field] == nil then
    known[field] = redis.call('HGET', KEYS[1], field)
  end
  return known[field]
end

-- Returns the text of each, or false.
local function read_all(fields)
  local texts = redis.call('HMGET', KEYS[1], unpack(fields))
  for i = 1, #fields do
    local field = fields[i]
    if known[field] == nil then
      known[field] = texts[i]
    else
      texts[i] = known[field]
    end
  end
  return texts
end

local function get(field)
  return read(field) or ''
end

local function set(field, value)
  known[field] = value
  if not is_unsaved[field] then
    is_unsaved[field], unsaved[#unsaved + 1] = true, field
    if #unsaved == MOST_UNSAVED then
      save_fields()
    end
  end
end

local function delete(field)
  set(field, false)
end

local function count_fields()
  save_fields()
  return redis.call('HLEN', KEYS[1])
end

-- The next cursor, and fields and their texts in turn.
local function scan_fields(cursor, count, ...)
  save_fields()
  return unpack(redis.call('HSCAN', KEYS[1], cursor, 'COUNT', count, ...))
end

local function publish(message)
  messages[#messages + 1] = message
end

-- Publishing may be denied. Waiters then find out by their next call.
local function save_and_publish()
  save_fields()
  for i = 1, #messages do
    redis.pcall('PUBLISH', KEYS[1], messages[i])
  end
end

-- Ids are too long for Lua's numbers, so they stay text.
local function is_id(digits)
  return #digits < #LARGEST_ID or (#digits == #LARGEST_ID and digits <= LARGEST_ID)
end

-- A list of ids has a comma before and after each.
local NOBODY = ','

local function includes(list, id)
  return string.find(list, ',' .. id .. ',', 1, true)
end

local function without(list, id)
  local first, last = includes(list, id)
  return first and sub(list, 1, first) .. sub(list, last + 1) or list
end

-- Every field but format and group starts with these four parts, so that one sweep serves all.
local function expiring(state, token, length, rest)
  return format('%s\t%d\t%d\t%d\t%s', state, token, now + length, length, rest)
end

---- The group's own fields

local function read_group(text)
  local epoch, held_back, clock, counter, longest, longest_at, restoring_until, cursor, counts, server_id =
    match(text, '^(%d+) ([01]) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+ %d+) (%S*)')
  counter, longest = tonumber(counter or 0), tonumber(longest or 0)
  if not (epoch and is_id(epoch) and is_id(cursor) and counter < LARGEST_TOKEN and longest <= LONGEST_RENEWED) then
    return { counter = 0, longest = 0, counts = '0 0' }
  end
  return {
    epoch = epoch, held_back = held_back == '1', clock = clock + 0, counter = counter, longest = longest,
    longest_at = min(longest_at + 0, now), restoring_until = min(restoring_until + 0, now + longest),
    cursor = cursor, server_id = server_id,
    counts = counts, -- only older agents use these two
  }
end

local EXTRA = '^e\t0\t%d+\t%d+\t(%d+) (%d+) (%d+) ([01]) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) ([%d,]+) '
  .. '(%d+) (%d+) (%d+) (%d+) ([%d,]+)\t(.*)'

-- An older agent's releases leave no tombstones, so nobody copies until it has been gone for a lease.
local function no_copiers()
  return { { id = '0', expires = now + group.longest }, { id = '0', expires = now + group.longest } }
end

local function read_extra(text)
  local clock, swept_at, page, is_page_open, copied, first, first_until, second, second_until, shorter, raised_at,
    raisers, config_epoch, config_epoch_at, roster_version, member_count, successors, cause = match(text, EXTRA)
  if not clock or #page > 16 or #copied > 16 or #roster_version > 16 or #member_count > 8 or #config_epoch > 15 then
    -- The journal starts from a number that no copier can be at.
    return {
      swept_at = 0, page = now, is_page_open = false, copied = group.counter, copiers = no_copiers(),
      shorter = 0, raised_at = 0, raisers = UNKNOWN_RAISERS, cause = '', config_epoch = 0, config_epoch_at = 0,
      roster_version = now, member_count = 0, successors = NOBODY,
    }
  end
  local parts = {
    swept_at = min(swept_at + 0, now), page = page + 0, is_page_open = is_page_open == '1',
    copied = copied + 0,
    copiers = {
      { id = first, expires = min(first_until + 0, now + group.longest) },
      { id = second, expires = min(second_until + 0, now + group.longest) },
    },
    shorter = min(shorter + 0, group.longest), raised_at = min(raised_at + 0, now), raisers = raisers,
    cause = group.held_back and cause or '',
    config_epoch = config_epoch + 0, config_epoch_at = min(config_epoch_at + 0, now),
    roster_version = roster_version + 0, member_count = member_count + 0, successors = successors,
  }
  -- An older agent moves the clock in group only, and keeps no journal. A missing page says so.
  if clock + 0 ~= group.clock then
    parts.page, parts.is_page_open, parts.copied = parts.page + 1, false, group.counter
    parts.raisers, parts.copiers = UNKNOWN_RAISERS, no_copiers()
  end
  return parts
end

local function save_group()
  local group_text = format(
    '%s %d %d %d %d %d %d %s %s %s',
    group.epoch, group.held_back and 1 or 0, now, group.counter, group.longest, group.longest_at,
    group.restoring_until, group.cursor, group.counts, group.server_id
  )
  local first, second = extra.copiers[1], extra.copiers[2]
  local extra_text = expiring('e', 0, UNUSED_LIFE, format(
    '%d %d %d %d %d %s %d %s %d %d %d %s %d %d %d %d %s\t%s',
    now, extra.swept_at, extra.page, extra.is_page_open and 1 or 0, extra.copied,
    first.id, first.expires, second.id, second.expires, extra.shorter, extra.raised_at, extra.raisers,
    extra.config_epoch, extra.config_epoch_at, extra.roster_version, extra.member_count, extra.successors, extra.cause
  ))
  set('group', group_text)
  set('extra', extra_text)
end
