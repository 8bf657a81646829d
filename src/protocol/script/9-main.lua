-- One call of one agent: checks that the group's history is unbroken, then runs a batch of ops.

local HEADER = 27
local ARITY = {
  acquire = 8, confirm = 6, renew = 7, restore = 9, bury = 4, release = 5, extend = 6, revoke = 4, peek = 1,
  nominate = 2, register = 3, scan = 1, follow = 1, members = 0, rank = 1, list = 4,
}
-- The ops whose first argument, after this, names a field.
local FIELD_PREFIX = { acquire = '', renew = '', restore = '', release = '', extend = '', revoke = '', register = 'n:' }

-- codec::Context, wire::EpochEvidence and wire::Request say what each means. Zero stands for none.
local function read_request()
  local args = ARGV
  return {
    server_id = args[1], server_id_is_fresh = args[2] == '1',
    unproven = args[3] == '1', by_fingerprint = args[4] == '1',

    epoch = args[5], retired_epochs = args[6], longest = args[7] + 0, waited = args[8] + 0,
    token_ceiling = args[9] + 0, last_seen = args[10] + 0, trusted_for_longest = args[11] + 0,
    trusted_for_lease = args[12] + 0, not_after = args[13] + 0,

    next_epoch = args[14], agent = args[15], holder = args[16], lease = args[17] + 0,
    highest_token = args[18] + 0, observed = args[19], write_backs = args[20],
    membership = args[21], leaving = args[21] == 'leave', description = args[22],
    sweep = args[23] + 0, capacity = args[24] + 0,
    token_offset = args[25] + 0, token_step = args[26] + 0, config_epoch = args[27] + 0,
  }
end

local function arity(at)
  return ARITY[ARGV[at]] or 1 + ARITY[ARGV[at + 1]] -- a semaphore's op is followed by an ordinary one
end

-- Reads, with one command, most of what the call will need.
local function read_ahead()
  local fields, at = { 'format', 'group', 'extra', 'server', request.observed, member_field(request.agent) }, HEADER + 1
  while ARGV[at] do
    local prefix = FIELD_PREFIX[ARGV[at]]
    if prefix then
      fields[#fields + 1] = prefix .. ARGV[at + 1]
    end
    at = at + arity(at) + 1
  end
  read_all(fields)
end

local function run_ops()
  local outcomes, at = {}, HEADER + 1
  while ARGV[at] do
    local last = at + arity(at)
    outcomes[#outcomes + 1] = ops[ARGV[at]](unpack(ARGV, at + 1, last))
    at = last + 1
  end
  return outcomes
end

local function renew_member()
  local field = member_field(request.agent)
  local was_dropped = not read(field)
  set(field, expiring('m', 0, request.lease, request.description))
  if was_dropped and request.membership == 'renew' then
    announce_member()
  end
end

local function main()
  local time = redis.call('TIME')
  now = time[1] * SECOND + time[2]
  request, run = read_request(), { changed = {} }
  forget_fields()
  read_ahead()
  local stored_format, stored_group = read('format'), read('group')
  if stored_format ~= FORMAT and match(stored_format or '', '^%d+$') then
    return redis.error_reply('FORMAT ' .. stored_format)
  end
  group = read_group(stored_format == FORMAT and stored_group or '')
  extra = read_extra(get('extra'))
  if group.epoch and has_other_server_id() and not request.server_id_is_fresh then
    -- The agent's reading may be the older one. If it replaced the stored id, agents would fight over it.
    return 0
  end

  check_history(get('server'))
  if stored_group and not group.clock then
    extra.cause = 'unreadable\t' .. (stored_format == FORMAT and 'group' or 'format')
  end
  track_longest_lease()
  if group.held_back then
    advance_hold_back()
  end
  if request.membership == 'announce' then
    set(member_field(request.agent), expiring('m', 0, request.lease, request.description))
  end
  if request.membership == 'announce' or request.leaving then
    announce_member()
  end

  if request.sweep > 0 and request.trusted_for_lease > 0 and may_grant() then
    sweep(request.sweep) -- ahead of the ops, so that their writes and the group's are one command
  end

  local outcomes = run_ops()

  local observed = load(request.observed)
  if #run.changed > 0 then
    save_journal()
  end
  local journal_page = is_copier() and extra.page or 0
  if request.description ~= '' then
    renew_member()
  end
  save_group()
  save_and_publish()
  return {
    now, group.epoch, group.held_back and 1 or 0, extra.cause, group.longest, group.counter, journal_page,
    extra.roster_version, extra.member_count, extra.successors, observed and observed.text or '', outcomes,
  }
end

return main
