function operations.count()
  while more() do count(argument(), argument()) end
end

local function measure(stream)
  local first = call('XRANGE', key(stream), '-', '+', 'COUNT', 1)[1]
  return call('XLEN', key(stream)), first and math.max(now - time_of(first[1]), 0) or 0
end

function operations.stats()
  local tiers, replicas, outboxes = {}, {}, {}
  for place, tier in ipairs(call('SMEMBERS', key('tiers'))) do
    local depth, age = measure('tier:' .. tier)
    local taken = depth > 0 and call('XPENDING', key('tier:' .. tier), GROUP)[1] or 0
    tiers[place] = {tier, depth, age, taken, call('ZCOUNT', key('workers:' .. tier), now + 1, '+inf')}
  end
  local depth, age = measure('review')
  local review = {'review', depth, age, call('ZCOUNT', key('review:leased'), now + 1, '+inf')}
  depth, age = measure('dead')
  for place, replica in ipairs(call('SMEMBERS', key('replicas'))) do
    local tickets = call('ZCOUNT', key('slots:alive:' .. replica), now + 1, '+inf')
    replicas[place] = {replica, math.min(tickets, tonumber(call('GET', key('slots:limit:' .. replica)) or 0))}
  end
  for place, name in ipairs(call('SMEMBERS', key('outboxes'))) do
    outboxes[place] = {name, call('ZCARD', key('outbox:' .. name))}
  end
  return {tiers, review, {'dead', depth, age}, call('XLEN', key('verdicts')), replicas, outboxes,
    call('HGETALL', key('counts'))}
end

function operations.note_failure()
  local failing, detail = key('failing:' .. argument()), argument()
  if detail == '' then call('DEL', failing) else call('SET', failing, detail, 'PX', argument()) end
end
