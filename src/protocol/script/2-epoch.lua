-- Epochs and hold-backs. Rules 3 and 6.

-- An address in the server's memory tells one process from another, whatever a proxy makes of INFO.
local function fingerprint()
  return sub(redis.sha1hex(tostring(redis.call)), 1, 16)
end

local function has_other_server_id()
  return request.server_id ~= '' and request.server_id ~= group.server_id
end

-- Why the hash may lack a lease that was granted, if it may.
local function cause_for_doubt(is_other_process)
  if not group.epoch then
    return 'missing'
  elseif has_other_server_id() or is_other_process then
    return 'server'
  elseif request.config_epoch > extra.config_epoch then
    return 'server' -- Sentinel can promote a replaced primary again, before it has ever demoted it
  elseif request.unproven then
    return 'unproven'
  elseif now + CLOCK_TOLERANCE < group.clock then
    return 'clock'
  elseif group.epoch == request.epoch and group.clock < request.last_seen then
    return 'rollback'
  elseif string.find(request.retired_epochs, ' ' .. group.epoch .. ' ', 1, true) then
    return 'retired'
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

-- It is saved ahead of all that follows, as a script that fails halfway is not rolled back.
local function begin_epoch(cause)
  group.epoch, group.held_back, group.server_id = request.next_epoch, true, request.server_id
  group.longest_at, group.restoring_until, group.cursor = now, 0, '0'
  extra.cause, extra.copied, extra.raisers = cause, group.counter, UNKNOWN_RAISERS
  set('format', FORMAT)
  save_group()
  publish('C')
end

-- A lower one is from an agent's older check, unless it lasts: sentinels that restart empty count from zero.
local function track_config_epoch()
  local is_unused = now > extra.config_epoch_at + UNUSED_AFTER_LEASES * group.longest
  if request.config_epoch >= extra.config_epoch or is_unused then
    extra.config_epoch, extra.config_epoch_at = request.config_epoch, now
  end
end

local function check_history(server_text)
  local present = request.by_fingerprint and fingerprint()
  local expires, stored = match(server_text, '^s\t0\t(%d+)\t%d+\t(%x+)')
  local is_other_process = present and present ~= stored
  local cause = cause_for_doubt(is_other_process)
  track_config_epoch()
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
