local function accept(job, message, deadline, policy_id, tier, keep, outboxes)
  call('HSET', job_key(job), 'message', message, 'accepted', now, 'seal', policy_id, 'first', tier,
    'keep', keep, 'outboxes', outboxes)
  call('HSET', index_key(job), 'revision:' .. revision_of(job), 1)
  if deadline then
    call('HSET', job_key(job), 'deadline', now + deadline)
    call('ZADD', key('deadlines'), now + deadline, job)
  end
  hold(job)
  enqueue(job, tier)
  count('accepted')
end

-- Takes groups of messages, each whole or not at all. Duplicates need no room.
function operations.submit()
  local policy_id, tier, keep, outboxes = argument(), argument(), argument(), argument()
  if call('HEXISTS', key('policies'), policy_id) == 0 then return false end
  local room = number() - waiting()
  local people_full = call('XLEN', key('review')) + call('XLEN', key('dead')) >= number()
  local replies = {}
  while more() do
    local group, fresh, seen, owner, foreign = {}, 0, {}, argument(), false
    for place = 1, number() do
      local job, message, deadline = argument(), argument(), number()
      local new = not seen[job] and call('EXISTS', job_key(job)) == 0
      group[place], seen[job] = {job = job, message = message, deadline = deadline, new = new}, true
      if new then fresh = fresh + 1 end
      foreign = foreign or is_foreign(job, owner)
    end
    local reply = {}
    if foreign then
      reply = 'foreign'
    elseif fresh > 0 and (people_full or fresh > room) then
      reply = people_full and 'review' or 'waiting'
    else
      room = room - fresh
      for place, each in ipairs(group) do
        if each.new then accept(each.job, each.message, each.deadline, policy_id, tier, keep, outboxes) end
        set_owner(each.job, owner)
        call('HSET', index_key(each.job), 'latest', revision_of(each.job))
        reply[place] = {each.new and 0 or 1, field(each.job, 'status')}
      end
    end
    replies[#replies + 1] = reply
  end
  return replies
end

function operations.look_up()
  local id, revision = argument(), argument()
  if revision == '' then revision = call('HGET', key('message:' .. id), 'latest') or '' end
  return {now, describe(revision .. ':' .. id, number() == 1)}
end

local function erase_job(job)
  local stored = call('HGETALL', job_key(job))
  if #stored == 0 then return 0 end
  local fields = {}
  for place = 1, #stored, 2 do fields[stored[place]] = stored[place + 1] end
  -- A deletion comes first, since only then does a full Redis let the script go on.
  call('ZREM', key('deadlines'), job)
  if fields.status == 'queued' then dequeue(fields.tier, fields.entry) end
  if fields.status == 'dead' then call('XDEL', key('dead'), fields.entry) end
  if fields.status == 'queued' or fields.status == 'dead' then count('withdrawn') end
  if fields.verdict_entry then call('XDEL', key('verdicts'), fields.verdict_entry) end
  if fields.answer_entry then call('XDEL', key('answers'), fields.answer_entry) end
  if fields.overturns then remember_overturn(job, fields.overturns, -1) end
  if fields.lease then call('SREM', key('lease:' .. fields.lease), job) end
  leave_review(job)
  for name in pairs(fields) do
    local event = string.match(name, '^event:(.*)')
    if event then retract(job, event) end
  end
  return call('DEL', job_key(job))
end

function operations.erase()
  local id, erased = argument(), 0
  for _, name in ipairs(call('HKEYS', key('message:' .. id))) do
    local revision = string.match(name, '^revision:(.*)')
    if revision then erased = erased + erase_job(revision .. ':' .. id) end
  end
  call('DEL', key('message:' .. id))
  if erased > 0 then
    count('erasures')
    note(argument(), 'erased', ':' .. id, '')
  end
  return erased
end

function operations.trim_results()
  local oldest = math.max(now - number(), 1)
  local last = call('XREVRANGE', key('results'), oldest - 1, '-', 'COUNT', 1)[1]
  if last then
    call('XTRIM', key('results'), 'MINID', oldest)
    call('SET', key('results:trimmed'), last[1])
  end
end
