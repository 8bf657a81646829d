-- The ops on the group as a whole: registers, a copier's reads, and members.

local NAMES_PER_READ = 256

-- Versions are too long for Lua's numbers, so they come padded and compare as text.
function ops.register(name, version, text)
  local field = 'n:' .. name
  local stored = get(field)
  local had, expires, text_at = match(stored, '^n\t(%d+)\t(%d+)\t%d+\t()')
  had = had and is_id(had) and had
  local had_text = had and sub(stored, text_at) -- a pattern would take far longer over a long text
  local is_newer = text ~= '' and (not had or version > had)
  if is_newer then
    had, had_text = version, text
    publish('N' .. name)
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
    elseif match(field, LEASE_FIELDS) then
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
  local next_cursor, fields = scan_fields(cursor, NAMES_PER_READ)
  return copy(fields, extra.page, next_cursor, next_cursor == '0')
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
  for i, text in ipairs(read_all(names)) do
    fields[2 * i - 1], fields[2 * i] = names[i], text
  end
  return copy(fields, page, '0', page == extra.page)
end

---- Members. Rule 11. Each has a field with a lease of its own, and the field `members` lists them.

local function member_field(agent)
  return 'm:' .. agent
end

local function read_members()
  local text = get('members')
  local list = match(text, '^m\t0\t%d+\t%d+\t(,[%d,]*)$')
  if not list and (text ~= '' or extra.member_count > 0) then
    begin_epoch('unreadable\tmembers') -- each agent then announces itself again
    take_agents_memory()
  end
  return list or NOBODY
end

local function save_members(list)
  local _, commas = string.gsub(list, ',', ',')
  extra.member_count = commas - 1
  set('members', expiring('m', 0, UNUSED_LIFE, list))
end

function ops.rank(successors)
  if successors ~= extra.successors then
    extra.successors = successors
    publish('R' .. successors)
  end
  return 'D'
end

-- The agent has joined, changed or left, so its rank is not known until it has been worked out again.
local function announce_member()
  local others = without(read_members(), request.agent)
  save_members(request.leaving and others or others .. request.agent .. ',')
  extra.roster_version = extra.roster_version + 1
  ops.rank(without(extra.successors, request.agent))
  if request.leaving then
    delete(member_field(request.agent))
  end
end

-- Lists the live members, and drops the others.
function ops.members()
  local lines, live = {}, {}
  for agent in string.gmatch(read_members(), '%d+') do
    local expires, description = match(get(member_field(agent)), '^m\t0\t(%d+)\t%d+\t([^\n]*)')
    if expires and tonumber(expires) > now then
      lines[#lines + 1], live[#live + 1] = agent .. '\t' .. description, agent .. ','
    else
      delete(member_field(agent))
    end
  end
  save_members(NOBODY .. table.concat(live))
  return 'M' .. table.concat(lines, '\n')
end
