-- Semaphores. Rule 15. A permit is an ordinary lease in a field of its own, LOCK\tLIMIT\tNUMBER, so the ordinary ops
-- serve it. Around them, this keeps a placeholder in the lock's field, which outlasts every permit and keeps out
-- plain locks and other limits. The semaphore as a whole is named LOCK\tLIMIT.

-- Its functions are defined inside it, so that a call with no semaphore does not pay for them.
function ops.semaphore(op, named, ...)
  local lock, digits, number = match(named, '^([^\t]*)\t(%d+)\t?(%d*)')
  local limit, semaphore = tonumber(digits), lock .. '\t' .. digits
  local mark = 'limit ' .. digits -- wire::Record::limit

  local occupant = load(lock)
  local placeholder = occupant and occupant.limit == limit and occupant
  local rival = not placeholder and occupant

  ---- The permits

  -- A batch can read one semaphore many times, so the call remembers what it has worked out.
  run[semaphore] = run[semaphore] or { fields = {}, decoded = {} }
  local fields, decoded = run[semaphore].fields, run[semaphore].decoded

  -- Their records by number, each for reading only.
  local function read_permits()
    for i = #fields + 1, limit do
      fields[i] = semaphore .. '\t' .. i
    end
    local permits = read_all(fields)
    for i = 1, limit do
      local text = permits[i]
      if text then
        local r = decoded[text] or decode(text)
        decoded[text] = r
        permits[i] = r and r.expires <= now + r.length and r or load(fields[i]) or false
      end
    end
    return permits
  end

  -- The number of the one permit whose record has `value` as its `part`.
  local function find(permits, part, value)
    local found
    for i = 1, limit do
      if permits[i] and permits[i][part] == value then
        if found then
          return nil -- two can share a token, if a quorum's agents list its servers in different orders
        end
        found = i
      end
    end
    return found
  end

  -- On a quorum, each server offers a permit of its own choice. So this may be another than the one named.
  local function field_of(owner)
    local r = number ~= '' and load(named)
    return r and r.owner == owner and named or fields[find(read_permits(), 'owner', owner) or 0]
  end

  ---- The placeholder. It looks like a revoked lease, which no version of the agent copies, extends or frees by token

  local function new_placeholder()
    return {
      state = 'x', token = 0, expires = 0, length = 0, writer = SEVERAL, nominee = mark,
      wanted = placeholder and placeholder.wanted or '0', next = placeholder and placeholder.next or 0,
    }
  end

  local function stretch(p, permit)
    local older_agents_grace = grace('f', permit.length, group.longest)
    p.expires = max(p.expires, permit.expires + older_agents_grace)
    p.length = max(p.length, permit.length + older_agents_grace)
    if permit.token >= p.token then -- Rule 4: the higher token wins
      p.token, p.holder = permit.token, permit.holder
    end
    -- Whatever order the permits came in, servers then agree on it only if they store the same attempt.
    if not p.owner or permit.owner < p.owner then
      p.owner = permit.owner
    end
  end

  -- Follows each op that stored a permit. One that displaced a rival takes its field here.
  local function cover(field)
    placeholder = placeholder or new_placeholder()
    stretch(placeholder, load(field))
    save(lock, placeholder)
  end

  -- Follows each op that may have freed or shortened one.
  local function shrink(announce)
    if not placeholder then
      return
    end
    local p, permits = new_placeholder(), read_permits()
    for i = 1, limit do
      if permits[i] then
        stretch(p, permits[i])
      end
    end
    if p.owner then
      placeholder = p
      save(lock, p)
    else
      free(lock, placeholder, announce and placeholder.wanted == '1')
      placeholder = nil
    end
  end

  ---- The line: the lowest tickets that wait, each for as long as its agent keeps asking

  local line_field, place_life = 'w:' .. semaphore, floor(request.lease / 2)

  -- The places of all but `ticket`, in order, and whether that had one.
  local function read_line(ticket)
    local line, had_place = {}, false
    local life, places = match(get(line_field), '^w\t0\t%d+\t(%d+)\t(.*)')
    for other, expires in string.gmatch(places or '', '(%d+):(%d+)') do
      other, expires = tonumber(other), tonumber(expires)
      if other == ticket then
        had_place = true
      elseif expires > now and expires <= now + min(tonumber(life), LONGEST_RENEWED) and other < LARGEST_TIME then
        line[#line + 1] = { ticket = other, expires = expires }
      end
    end
    return line, had_place
  end

  -- Whoever is left out has every permit's worth of waiters ahead, and asks again at each release.
  local function save_line(line)
    local places, last = {}, now
    for i = 1, min(#line, limit + 16) do
      places[i], last = format('%d:%d', line[i].ticket, line[i].expires), max(last, line[i].expires)
    end
    if #places == 0 then
      delete(line_field)
    else
      set(line_field, expiring('w', 0, last - now, table.concat(places, ' ')))
    end
  end

  local function count_ahead(line, ticket)
    local ahead = 0
    while line[ahead + 1] and (ticket == 0 or line[ahead + 1].ticket < ticket) do
      ahead = ahead + 1
    end
    return ahead
  end

  local function wake_line()
    if #read_line() > 0 then
      publish('F0\t0\t' .. semaphore)
    end
  end

  ---- The ops

  local function is_free(r, is_open)
    return not r or (r.expires <= now and not is_taken(r, 0, is_open))
  end

  -- The first free permit, going round from the one named, and how many are free.
  local function find_free(permits, is_open)
    local first, count = nil, 0
    for step = 0, limit - 1 do
      local i = (tonumber(number) - 1 + step) % limit + 1
      if is_free(permits[i], is_open) then
        first, count = first or i, count + 1
      end
    end
    return first, count
  end

  -- wire::Survey, but for its offer.
  local function survey(permits)
    local owners, first = {}, nil
    for i = 1, limit do
      local r = not is_free(permits[i], true) and permits[i]
      owners[i] = r and r.owner or '0'
      first = r and not (first and first.expires <= r.expires) and r or first
    end
    local shown = first and decode(first.text)
    if shown then
      shown.nominee = mark
    end
    return 'S' .. table.concat(owners, ',') .. '\n' .. (shown and encode(shown) or '') .. '\n'
  end

  local permit_ops = {}

  function permit_ops.acquire(kind, length, owner, priority, ticket, _, age)
    ticket = tonumber(ticket)
    local permits = read_permits()
    local is_open = may_grant(priority)
    if rival and is_taken(rival, ticket, is_open) then
      return is_open and 'T' .. rival.text or 'U'
    end
    local line, had_place = read_line(ticket)
    local ahead = count_ahead(line, ticket)
    local first_free, free_count = find_free(permits, is_open)
    local chosen = find(permits, 'owner', owner) or (free_count > ahead and first_free)
    local outcome = chosen and ops.acquire(fields[chosen], kind, length, owner, priority, '0', '0', age) or 'U'
    local is_offered = sub(outcome, 1, 1) == 'Y'
    -- On a quorum an offer is not yet a grant, so the waiter gives up its place itself.
    local keeps_place = ticket > 0 and (not is_offered or request.token_step > 1)
    if keeps_place then
      table.insert(line, ahead + 1, { ticket = ticket, expires = now + place_life })
    end
    if keeps_place or had_place then
      save_line(line)
    end
    if is_offered then
      cover(fields[chosen])
      return survey(permits) .. format('%d\t%d\t%s', limit, chosen, sub(outcome, 2))
    end
    return is_open and outcome == 'U' and survey(permits) or outcome
  end

  function permit_ops.confirm(...)
    local outcome = rival and 'G' or ops.confirm(named, ...)
    if sub(outcome, 1, 1) == 'Y' then
      cover(named)
    end
    return outcome
  end

  -- Rule 4: the ordinary op meets a rival as if that were in the permit's own field.
  local function write_back(ordinary_op, ...)
    run.in_the_way = rival
    local outcome = ordinary_op(named, ...)
    run.in_the_way = nil
    if match(outcome, '^[YD]') then
      cover(named)
    end
    return outcome
  end

  -- The permit that this server offered, if a majority agreed on another.
  local function take_back_offer(owner)
    local field = field_of(owner)
    if field and field ~= named then
      give_back(field, load(field), false, true)
      shrink(false)
    end
  end

  function permit_ops.renew(kind, length, owner, priority, token, joins)
    if joins == '1' then
      take_back_offer(owner)
    end
    return write_back(ops.renew, kind, length, owner, priority, token, joins)
  end

  function permit_ops.restore(kind, token, length, owner, writer, holder, left, source)
    if source == 'joining' then
      take_back_offer(owner)
    end
    if is_buried(semaphore, owner, tonumber(token)) then
      return 'G'
    end
    return write_back(ops.restore, kind, token, length, owner, writer, holder, left, source)
  end

  -- A permit that is not there may have had any number, so its tombstone names the semaphore.
  function permit_ops.release(owner, ticket, length, announce)
    local field = field_of(owner)
    local outcome = ops.release(field or semaphore, owner, '0', length, 'never')
    local line, had_place = read_line(tonumber(ticket))
    if had_place then
      save_line(line)
    end
    if field then
      shrink(announce ~= 'never')
    end
    if (field and announce ~= 'never') or (had_place and find_free(read_permits(), false)) then
      wake_line()
    end
    return outcome
  end

  -- A tombstone with a number may be that of an offer which was taken back. The same owner then holds another permit.
  function permit_ops.bury(owner, token, left)
    local field = field_of(owner)
    if field and number == '' then
      ops.bury(field, owner, token, left)
    end
    local outcome = ops.bury(named, owner, token, left)
    if field then
      shrink(true)
      wake_line()
    end
    return outcome
  end

  -- Only the agent that holds a permit knows its number. Any other names the semaphore, and gives the token.
  local function number_for(token)
    return tonumber(number) or find(read_permits(), 'token', tonumber(token))
  end

  function permit_ops.extend(token, ...)
    local i = not rival and number_for(token)
    if not i then
      return group.held_back and 'U' or 'G'
    end
    local field = semaphore .. '\t' .. i
    local outcome = ops.extend(field, token, ...)
    if sub(outcome, 1, 1) == 'Y' then
      cover(field)
      shrink(true)
      return format('P%d\t%d\t%s', limit, i, sub(outcome, 2))
    end
    return outcome
  end

  function permit_ops.revoke(token, owner, length)
    local field = owner ~= '' and (field_of(owner) or named) or fields[number_for(token) or 0]
    if not field then
      return group.held_back and 'U' or 'G'
    end
    local outcome = ops.revoke(field, token, owner, length)
    if not load(field) then
      shrink(true)
      wake_line()
    end
    return outcome
  end

  return permit_ops[op](...)
end
