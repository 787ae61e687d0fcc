-- An audit log is a string with a character for each audit that bears on one budget of one policy:
-- 1 for wrong, 0 for right and - for withdrawn. It holds no id, so it outlasts an erasure.
local function mark(job, budget, wrong)
  local policy_id = field(job, 'seal')
  local length = call('APPEND', key('audits:' .. policy_id .. ':' .. budget), wrong)
  call('HSET', job_key(job), 'mark:' .. budget, length - 1)
  call('HINCRBY', key('audited'), policy_id, 1)
end

-- Whether the job is wrong under each budget, but for marks that were cleared.
local function marks_of(job)
  local found = {}
  for _, name in ipairs(call('HKEYS', job_key(job))) do
    local budget = string.match(name, '^mark:(.*)')
    if budget then
      local place = field(job, name)
      local wrong = call('GETRANGE', key('audits:' .. field(job, 'seal') .. ':' .. budget), place, place)
      if wrong ~= '-' then found[budget] = wrong end
    end
  end
  return found
end

local function unmark(job)
  local policy_id = field(job, 'seal')
  for _, name in ipairs(call('HKEYS', job_key(job))) do
    local budget = string.match(name, '^mark:(.*)')
    if budget then
      call('SETRANGE', key('audits:' .. policy_id .. ':' .. budget), field(job, name), '-')
      call('HDEL', job_key(job), name)
      call('HINCRBY', key('audited'), policy_id, 1)
    end
  end
end

-- The audit logs keep their length, since jobs know their places in them.
function operations.clear_audits()
  local policy_id = argument()
  while more() do
    local log = key('audits:' .. policy_id .. ':' .. argument())
    call('SET', log, string.rep('-', call('STRLEN', log)))
  end
  call('HINCRBY', key('audited'), policy_id, 1)
end

-- Puts before a person messages that were decided outside the queues.
function operations.keep_copies()
  local policy_id, policy, keep, room, head_start = argument(), argument(), argument(), number(), number()
  call('HSETNX', key('policies'), policy_id, policy)
  while more() do
    local job, message, outcome, decision = argument(), argument(), argument(), argument()
    if call('EXISTS', job_key(job)) == 0 and call('XLEN', key('review')) + call('XLEN', key('dead')) < room then
      call('HSET', job_key(job), 'message', message, 'accepted', now, 'seal', policy_id, 'keep', keep, 'outboxes', '',
        'status', outcome, 'decision', decision, 'audit', 1, 'copy', 1)
      call('HSET', index_key(job), 'revision:' .. revision_of(job), 1)
      enter_review(job, now - head_start)
    end
  end
end

-- Keeps a fallback's answers to messages that were decided outside the queues.
function operations.keep_answers()
  local policy_id, keep = argument(), argument()
  while more() do
    local job, message, decision = argument(), argument(), argument()
    if call('EXISTS', job_key(job)) == 0 then
      call('HSET', job_key(job), 'message', message, 'accepted', now, 'seal', policy_id, 'keep', keep, 'outboxes', '',
        'status', 'decided', 'decision', decision, 'copy', 1)
      call('HSET', index_key(job), 'revision:' .. revision_of(job), 1)
      keep_answer(job)
      hold(job)
      let_go(job)
    end
  end
end

function operations.note_arrivals()
  local recent, arrivals, most = key('recent:' .. argument()), argument(), number()
  call('SET', recent, string.sub((call('GET', recent) or '') .. arrivals, -most))
end

function operations.alarm_time()
  local weights = argument()
  if number() == 1 then call('HSETNX', key('alarms'), weights, now) else call('HDEL', key('alarms'), weights) end
  return call('HGET', key('alarms'), weights)
end
