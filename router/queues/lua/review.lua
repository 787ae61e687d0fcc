local MOST_PASSED_OVER = 5000

local function reopen(job)
  call('ZREM', key('review:leased'), job)
  if field(job, 'review') then
    call('SREM', key('lease:' .. field(job, 'lease')), job)
    call('ZADD', key('review:open'), field(job, 'rank'), job)
    call('HDEL', job_key(job), 'lease', 'leased_until')
  end
end

local function grant(job, lease, ends)
  call('ZREM', key('review:open'), job)
  call('ZADD', key('review:leased'), ends, job)
  call('SADD', key('lease:' .. lease), job)
  call('PEXPIREAT', key('lease:' .. lease), ends)
  call('HSET', job_key(job), 'lease', lease, 'leased_until', ends)
  call('HSET', index_key(job), 'lease', lease)
end

-- Whether another lease holds another revision of this message.
local function is_with_another(job, lease)
  local other = call('HGET', index_key(job), 'lease')
  if not other or other == lease then return false end
  for _, held in ipairs(call('SMEMBERS', key('lease:' .. other))) do
    if index_key(held) == index_key(job) then return true end
  end
  return false
end

function operations.lease()
  local lease, limit, ends = argument(), number(), now + number()
  for _, job in ipairs(call('ZRANGEBYSCORE', key('review:leased'), 0, now, 'LIMIT', 0, 1000)) do reopen(job) end
  local items, bytes, passed = {}, 0, 0
  while #items < limit and bytes <= PAGE_BYTES and passed < MOST_PASSED_OVER do
    local job = call('ZRANGE', key('review:open'), passed, passed)[1]
    if not job then break end
    if not field(job, 'review') then
      call('ZREM', key('review:open'), job)
    elseif is_with_another(job, lease) then
      passed = passed + 1
    else
      grant(job, lease, ends)
      items[#items + 1] = describe(job, true)
      bytes = bytes + call('HSTRLEN', job_key(job), 'message')
    end
  end
  return {now, items}
end

function operations.renew_lease()
  local lease, ends, held = argument(), now + number(), 0
  for _, job in ipairs(call('SMEMBERS', key('lease:' .. lease))) do
    if field(job, 'lease') == lease then
      grant(job, lease, ends)
      held = held + 1
    end
  end
  return {ends, held}
end

function operations.end_lease()
  local lease, reopened = argument(), 0
  for _, job in ipairs(call('SMEMBERS', key('lease:' .. lease))) do
    if field(job, 'lease') == lease then
      reopen(job)
      reopened = reopened + 1
    end
  end
  return reopened
end

-- Puts a job before a person, whatever its status says meanwhile. Further arguments make a job that is missing.
function operations.appeal()
  local job, appeal, room, head_start = argument(), argument(), number(), number()
  local who, owner = argument(), argument()
  if is_foreign(job, owner) then return 'foreign' end
  local status, waits = field(job, 'status'), field(job, 'review')
  if status == 'queued' or status == 'dead' or not (status or more()) then return {now, describe(job)} end
  if not waits and call('XLEN', key('review')) + call('XLEN', key('dead')) >= room then return 'review' end
  if not status then
    local policy_id = argument()
    call('HSETNX', key('policies'), policy_id, argument())
    call('HSET', job_key(job), 'seal', policy_id, 'accepted', now)
    for _, name in ipairs({'keep', 'outboxes', 'message', 'status', 'decision'}) do
      call('HSET', job_key(job), name, argument())
    end
    call('HSET', index_key(job), 'revision:' .. revision_of(job), 1)
    call('HSETNX', index_key(job), 'latest', revision_of(job))
    set_owner(job, owner)
  end
  if not (waits and field(job, 'appeal')) then
    call('HSET', job_key(job), 'appeal', appeal, 'appealed', now)
    count('appeals')
    note(who, 'appealed', job, '')
  end
  if not waits then
    call('HDEL', job_key(job), 'place')
    enter_review(job, now - head_start)
  end
  return {now, describe(job)}
end

-- `overturns` is the router's action if the verdict reverses it, and otherwise empty.
local function set_verdict(job, verdict, overturns)
  local entry = call('XADD', key('verdicts'), '*', 'job', job)
  call('HSET', job_key(job), 'verdict', verdict, 'verdict_entry', entry)
  if overturns ~= '' then
    call('HSET', job_key(job), 'overturns', overturns)
    count('overturned ' .. overturns)
    remember_overturn(job, overturns, 1)
  end
end

local function unset_verdict(job)
  local overturns = field(job, 'overturns')
  call('XDEL', key('verdicts'), field(job, 'verdict_entry'))
  if overturns then
    count('overturned ' .. overturns, -1)
    remember_overturn(job, overturns, -1)
  end
  call('HDEL', job_key(job), 'verdict', 'verdict_entry', 'verdict_at', 'overturns', 'token')
  unmark(job)
  for _, name in ipairs(call('HKEYS', job_key(job))) do
    local event = string.match(name, '^event:(.*)')
    if event and field(job, name) == 'resolved' then
      for _ = 1, retract(job, event) do let_go(job) end
    end
  end
end

-- The Nth verdict to be overruled is kept in the fields overruled:N:NAME.
local function set_aside(job)
  local kept = 'overruled:' .. call('HINCRBY', job_key(job), 'overruled', 1) .. ':'
  local given = field(job, 'verdict_at') or string.match(field(job, 'verdict_entry'), '^%d+')
  call('HSET', job_key(job), kept .. 'verdict', field(job, 'verdict'), kept .. 'at', given,
    kept .. 'overturns', field(job, 'overturns') or '', kept .. 'in_review', field(job, 'review') and 1 or 0,
    kept .. 'token', field(job, 'token') or '')
  for budget, wrong in pairs(marks_of(job)) do call('HSET', job_key(job), kept .. 'mark:' .. budget, wrong) end
  unset_verdict(job)
end

-- Returns whether the job was in review when this verdict was overruled.
local function bring_back(job)
  local kept = 'overruled:' .. field(job, 'overruled') .. ':'
  local in_review = field(job, kept .. 'in_review') == '1'
  set_verdict(job, field(job, kept .. 'verdict'), field(job, kept .. 'overturns'))
  call('HSET', job_key(job), 'verdict_at', field(job, kept .. 'at'), 'token', field(job, kept .. 'token'))
  for _, name in ipairs(call('HKEYS', job_key(job))) do
    if string.sub(name, 1, #kept) == kept then
      local budget = string.match(string.sub(name, #kept + 1), '^mark:(.*)')
      if budget then mark(job, budget, field(job, name)) end
      call('HDEL', job_key(job), name)
    end
  end
  if call('HINCRBY', job_key(job), 'overruled', -1) == 0 then call('HDEL', job_key(job), 'overruled') end
  return in_review
end

-- A decided message takes a verdict too, which is how a mistake is corrected. One that has a verdict takes
-- another only with `overrule`. The very same one again is a repeated request, unless it answers an appeal.
function operations.resolve()
  local job, lease, verdict, overrule, overturns = argument(), argument(), argument(), number() == 1, argument()
  local who, token, label = argument(), argument(), argument()
  local stored = call('HMGET', job_key(job), 'status', 'lease', 'leased_until', 'verdict', 'review')
  local leased = stored[2] and stored[2] ~= lease and tonumber(stored[3]) > now
  local first = stored[1] == 'review' or stored[1] == 'decided'
  local second = stored[1] == 'resolved' and overrule and (stored[5] or stored[4] ~= verdict)
  if (first or second) and not leased then
    if first then
      hold(job)
      call('HSET', job_key(job), 'outcome', stored[1])
    else
      set_aside(job)
    end
    set_verdict(job, verdict, overturns)
    if token ~= '' then call('HSET', job_key(job), 'token', token) end
    note(who, first and 'judged' or 'overruled', job, label)
    if stored[2] then call('SREM', key('lease:' .. stored[2]), job) end
    if leave_review(job) then let_go(job) end
    while more() do mark(job, argument(), argument()) end
    announce(job, 'resolved')
    count('resolved')
  end
  return {now, describe(job), leased and 1 or 0}
end

-- An item that came from review goes back to its place there, and to the lease if one is given.
-- A verdict that this one overruled stands again. With a token or a reviewer, only that verdict is withdrawn.
function operations.withdraw()
  local job, lease, ends = argument(), argument(), now + number()
  local who, token, reviewer = argument(), argument(), argument()
  if field(job, 'status') == 'resolved' then
    local signed = reviewer == '' or string.find(field(job, 'verdict'), '"reviewer":' .. reviewer, 1, true)
    if not signed or (token ~= '' and token ~= field(job, 'token')) then return false end
    note(who, 'undid', job, '')
    local second, returns = field(job, 'overruled'), field(job, 'rank')
    unset_verdict(job)
    if second then returns = bring_back(job) end
    announce(job, second and 'resolved' or field(job, 'outcome') or 'review')
    if returns and not field(job, 'review') then
      enter_review(job, field(job, 'rank'))
      if lease ~= '' and not is_with_another(job, lease) then grant(job, lease, ends) end
    end
    if not second then let_go(job) end
  end
  return {now, describe(job)}
end
