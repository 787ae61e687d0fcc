function operations.open_tier() open_tier(argument()) end

local function is_at(job, tier, entry)
  local place = call('HMGET', job_key(job), 'status', 'tier', 'entry')
  return place[1] == 'queued' and place[2] == tier and place[3] == entry
end

-- The message itself is needed only until a tier has left a state.
local function task(job, attempt)
  local stored = call('HMGET', job_key(job), 'tier', 'entry', 'seal', 'state', 'deadline')
  local late = stored[5] and tonumber(stored[5]) <= now
  return {job, stored[1], stored[2], stored[3], stored[4] or '', stored[4] and '' or field(job, 'message'),
    late and 1 or 0, attempt}
end

function operations.fetch()
  local tier, tasks = argument(), {}
  while more() do
    local entry, job = argument(), argument()
    if is_at(job, tier, entry) then tasks[#tasks + 1] = task(job, 1) else dequeue(tier, entry) end
  end
  return tasks
end

local function bury(job, tier, entry)
  local letter = call('XADD', key('dead'), '*', 'job', job)
  call('HSETNX', job_key(job), 'error', 'Each worker that took it stopped before it finished.')
  call('HSET', job_key(job), 'entry', letter)
  call('ZREM', key('deadlines'), job)
  announce(job, 'dead')
  dequeue(tier, entry)
end

-- Claims one entry only: a claim costs an attempt, which a poison message must not cost its neighbours.
-- Returns the tasks, the jobs that were dead-lettered, and whether a suspect was passed over.
function operations.reclaim()
  local tier, consumer, idle, attempts, suspects = argument(), argument(), number(), number(), number() == 1
  local stream, buried, passed = key('tier:' .. tier), {}, 0
  for _, pending in ipairs(call('XPENDING', stream, GROUP, 'IDLE', idle, '-', '+', 64)) do
    local entry, deliveries = pending[1], pending[4]
    local found = call('XRANGE', stream, entry, entry)[1]
    local job = found and found[2][2]
    if not job or not is_at(job, tier, entry) then
      dequeue(tier, entry)
    elseif deliveries >= attempts then
      bury(job, tier, entry)
      buried[#buried + 1] = job
    elseif deliveries < 2 or suspects then
      call('XCLAIM', stream, GROUP, consumer, 0, entry, 'RETRYCOUNT', deliveries + 1, 'JUSTID')
      return {{task(job, deliveries + 1)}, buried, passed}
    else
      passed = 1
    end
  end
  return {{}, buried, passed}
end

function operations.overdue()
  local tasks = {}
  for _, job in ipairs(call('ZRANGEBYSCORE', key('deadlines'), 0, now, 'LIMIT', 0, number())) do
    if field(job, 'status') == 'queued' then
      tasks[#tasks + 1] = task(job, 0)
    else
      call('ZREM', key('deadlines'), job)
    end
  end
  return tasks
end

local function finish(job, outcome, decision, counter, head_start, audit, bounds)
  call('HSET', job_key(job), 'decision', decision, 'finished', now)
  call('HDEL', job_key(job), 'state', 'entry', 'error')
  call('ZREM', key('deadlines'), job)
  announce(job, outcome)
  if audit == 1 then call('HSET', job_key(job), 'audit', 1) end
  if string.match(counter, ' decided fallback$') then keep_answer(job) end
  if head_start then enter_review(job, now - head_start) end
  local took, bucket = math.max(now - field(job, 'accepted'), 0), 'inf'
  for bound in string.gmatch(bounds, '%S+') do
    if took <= tonumber(bound) then
      bucket = bound
      break
    end
  end
  count('finished')
  count(counter)
  count('latency ' .. bucket)
  count('latency_ms', took)
  let_go(job)
end

-- Does nothing for a job that has left the entry, so two workers that ran it still write one result.
function operations.commit()
  local bounds, written = argument(), 0
  while more() do
    local job, tier, entry = argument(), argument(), argument()
    local next_tier, outcome, payload, counter = argument(), argument(), argument(), argument()
    local head_start, audit, action = number(), number(), argument()
    if is_at(job, tier, entry) then
      if outcome == '' then
        call('HSET', job_key(job), 'state', payload)
        call('HDEL', job_key(job), 'error')
        enqueue(job, next_tier)
      else
        finish(job, outcome, payload, counter, head_start, audit, bounds)
        if action ~= '' then count('actions ' .. action) end
      end
      dequeue(tier, entry)
      written = written + 1
    end
  end
  return written
end

-- Leaves entries for `reclaim`, as if they had been idle for so long, with so many attempts spent.
function operations.release()
  local consumer, idle, fault = argument(), number(), argument()
  while more() do
    local job, tier, entry, spent = argument(), argument(), argument(), number()
    if is_at(job, tier, entry) then
      if fault ~= '' then call('HSET', job_key(job), 'error', fault) end
      call('XCLAIM', key('tier:' .. tier), GROUP, consumer, 0, entry, 'IDLE', idle, 'RETRYCOUNT', spent, 'JUSTID')
    end
  end
end

function operations.beat()
  local tier, consumer, lasts = argument(), argument(), number()
  local stream, workers = key('tier:' .. tier), key('workers:' .. tier)
  open_tier(tier)
  call('ZADD', workers, now + lasts, consumer)
  while more() do call('XCLAIM', stream, GROUP, consumer, 0, argument(), 'JUSTID') end
  for _, gone in ipairs(call('ZRANGEBYSCORE', workers, 0, now)) do
    -- Deleting a consumer would drop its pending entries.
    if #call('XPENDING', stream, GROUP, '-', '+', 1, gone) == 0 then
      call('XGROUP', 'DELCONSUMER', stream, GROUP, gone)
      call('ZREM', workers, gone)
    end
  end
end

-- Starts dead letters again from the first tier: on the given policy, or else on their own.
function operations.retry()
  local policy_id, tier, retried = argument(), argument(), 0
  while more() do
    local job = argument()
    if field(job, 'status') == 'dead' then
      local letter, deadline = field(job, 'entry'), field(job, 'deadline')
      if policy_id ~= '' then call('HSET', job_key(job), 'seal', policy_id, 'first', tier) end
      enqueue(job, field(job, 'first'))
      if deadline then call('ZADD', key('deadlines'), deadline, job) end
      call('HDEL', job_key(job), 'state', 'error')
      call('XDEL', key('dead'), letter)
      retried = retried + 1
    end
  end
  return retried
end
