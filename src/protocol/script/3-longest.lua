-- How long a hold-back lasts, and what a call may do meanwhile. Rule 3.
--
-- It lasts the longest lease in use. While that is above the one before it (extra.shorter), extra.raisers lists
-- the agents that use it, so that it can fall again when they have left.

local RAISERS_BYTES = 256 -- a dozen ids

local function raise_longest()
  extra.shorter, extra.raised_at = group.longest, now
  extra.raisers = group.longest > 0 and NOBODY or UNKNOWN_RAISERS
  group.longest = request.lease
  if extra.shorter > 0 then
    publish('C')
  end
end

local function add_raiser()
  if extra.raisers ~= UNKNOWN_RAISERS and not includes(extra.raisers, request.agent) then
    extra.raisers = #extra.raisers < RAISERS_BYTES and extra.raisers .. request.agent .. ',' or UNKNOWN_RAISERS
  end
end

local function lower_longest(lease)
  group.longest, group.longest_at = lease, now
  extra.shorter, extra.raisers = 0, UNKNOWN_RAISERS
end

local function track_longest_lease()
  -- A stepped clock can't show that it is unused.
  local is_unused = min(now, request.trusted_for_longest) > group.longest_at + UNUSED_AFTER_LEASES * group.longest
  if request.leaving and group.longest > 0 then
    extra.raisers = without(extra.raisers, request.agent)
    if extra.raisers == NOBODY then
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
  if request.write_backs == 'pending' or (request.write_backs == 'if needed' and not is_in_step()) then
    group.restoring_until = now + floor(request.lease / 2)
  end
  if has_waited_out_hold_back() and now >= group.restoring_until then
    group.held_back, extra.cause = false, ''
    publish('C')
  end
end

-- Rule 2: what is granted to a request that its agent has given up on, or exits after, is never given back.
local function may_promise()
  return is_in_step() and now <= request.not_after and not request.leaving and is_lease_known()
end

-- Past its time, a hold-back goes on only for fixed leases that are still being written back.
local function may_grant(priority)
  return may_promise() and (not group.held_back or (priority == FIRST and has_waited_out_hold_back()))
end
