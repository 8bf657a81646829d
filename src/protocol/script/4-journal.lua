-- The copiers, and their journal: the names of the fields that they must read again, in a ring of pages. Rule 8.

local JOURNAL_PAGES = 1024
local JOURNAL_PAGE_BYTES = 1024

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
    -- A busy lock would fill page after page with one name.
    local is_repeated = sub('\n' .. earlier, -#names - 1) == '\n' .. names
    names = is_repeated and earlier or earlier .. '\n' .. names
  else
    extra.page = extra.page + 1
    if extra.page % (JOURNAL_PAGES / 4) == 0 then
      publish('C') -- an idle copier would fall behind before its next call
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
