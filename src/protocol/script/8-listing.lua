-- Listing leases, a small part of the hash in each call.

-- Reads on from `cursor`, and returns the live leases whose names start with `prefix`, come after `after`, and come
-- before `before` unless that is empty.
function ops.list(prefix, after, before, cursor)
  local FIELDS_PER_LIST = 1024
  local byte = string.byte

  -- Lua's own comparison of text depends on the server's locale.
  local function precedes(one, other)
    for i = #prefix + 1, #other do
      local a, b = byte(one, i) or -1, byte(other, i)
      if a ~= b then
        return a < b
      end
    end
    return false
  end

  -- A permit counts only while its placeholder stands, and that is no lease of its own.
  local function is_listed(name, r)
    local lock, limit = match(name, '^(l:[^\t]*)\t(%d+)\t')
    local placeholder = lock and decode(get(lock))
    return not r.limit and (not lock or (placeholder and placeholder.limit == tonumber(limit)))
  end

  if group.held_back then
    return 'U'
  end
  local pattern = string.gsub(prefix, '[%*%?%[%]\\]', '\\%0') .. '*'
  local next_cursor, fields = scan_fields(cursor, FIELDS_PER_LIST, 'MATCH', pattern)
  local leases = {}
  for i = 1, #fields, 2 do
    local name = fields[i]
    if sub(name, 1, #prefix) == prefix and (before == '' or precedes(name, before)) and precedes(after, name) then
      local r = decode(fields[i + 1])
      if is_live(r) and is_listed(name, r) then
        leases[#leases + 1], leases[#leases + 2] = name, r.text
      end
    end
  end
  return { group.epoch, next_cursor, leases }
end
