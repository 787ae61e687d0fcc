-- The files of this folder form one script, so that every change to a message is atomic.
-- KEYS[1] is the prefix of all keys. ARGV[1] names an operation, and the rest are its arguments.
-- A "job" is one revision of one message, and is named REVISION:ID.

local GROUP = 'workers'
local PAGE_BYTES = 8e6
local MOST_ANSWERS = 20000
local MOST_ACTIVITY = 1000000
local REVISION_CHARACTERS = 16
local call = redis.call
local operations = {}

-- Redis's clock is the only one, so the workers' clocks need not agree.
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local cursor = 1
local function argument()
  cursor = cursor + 1
  return ARGV[cursor]
end
local function number() return tonumber(argument()) end
local function more() return cursor < #ARGV end

local function key(name) return KEYS[1] .. name end
local function job_key(job) return key('job:' .. job) end
local function revision_of(job) return string.match(job, '^[^:]*') end
local function index_key(job) return key('message:' .. string.sub(job, #revision_of(job) + 2)) end
local function field(job, name) return call('HGET', job_key(job), name) end
local function count(name, by) call('HINCRBY', key('counts'), name, by or 1) end
local function time_of(entry) return tonumber(string.match(entry, '^%d+')) end

-- Adds a line to the activity log.
local function note(who, action, job, detail)
  call('XADD', key('activity'), 'MAXLEN', '~', MOST_ACTIVITY, '*', 'who', who, 'action', action, 'job', job, 'detail', detail)
end

-- An id belongs to the named key that first used it. An empty `owner` may use any id.
local function is_foreign(job, owner)
  local known = call('HMGET', index_key(job), 'latest', 'owner')
  return owner ~= '' and known[1] and known[2] ~= owner
end

local function set_owner(job, owner)
  if owner ~= '' then call('HSET', index_key(job), 'owner', owner) end
  local stands = call('HGET', index_key(job), 'owner')
  if stands then call('HSET', job_key(job), 'owner', stands) end
end

-- A job expires only once nothing holds it: a queue, a review, a verdict or an unsent delivery.
local function hold(job)
  if call('HINCRBY', job_key(job), 'holds', 1) == 1 then
    call('PERSIST', job_key(job))
    call('HINCRBY', index_key(job), 'holds', 1)
    call('PERSIST', index_key(job))
  end
end

local function let_go(job)
  if call('HINCRBY', job_key(job), 'holds', -1) > 0 then return end
  local index, expiry = index_key(job), now + field(job, 'keep')
  local last = math.max(expiry, tonumber(call('HGET', index, 'expiry') or 0))
  call('HSET', index, 'expiry', last)
  if call('HINCRBY', index, 'holds', -1) == 0 then call('PEXPIREAT', index, last) end
  call('PEXPIREAT', job_key(job), expiry)
end

local function open_tier(tier)
  if call('EXISTS', key('tier:' .. tier)) == 0 then
    call('XGROUP', 'CREATE', key('tier:' .. tier), GROUP, '0', 'MKSTREAM')
    call('SADD', key('tiers'), tier)
  end
end

local function enqueue(job, tier)
  open_tier(tier)
  local entry = call('XADD', key('tier:' .. tier), '*', 'job', job)
  call('HSET', job_key(job), 'status', 'queued', 'tier', tier, 'entry', entry)
end

local function dequeue(tier, entry)
  call('XACK', key('tier:' .. tier), GROUP, entry)
  call('XDEL', key('tier:' .. tier), entry)
end

-- Sets the status, and tells the feed and each outbox that the job was submitted with.
local function announce(job, status)
  if field(job, 'copy') then return call('HSET', job_key(job), 'status', status) end
  local event = call('XADD', key('results'), '*', 'job', job)
  call('HSET', job_key(job), 'status', status, 'event:' .. event, status)
  for outbox in string.gmatch(field(job, 'outboxes'), '%S+') do
    call('ZADD', key('outbox:' .. outbox), now, event .. ' ' .. job)
    call('SADD', key('outboxes'), outbox)
    hold(job)
  end
end

-- Takes an event out of the feed and the outboxes. Returns how many deliveries were still unsent.
local function retract(job, event)
  local unsent = 0
  call('XDEL', key('results'), event)
  call('HDEL', job_key(job), 'event:' .. event)
  for outbox in string.gmatch(field(job, 'outboxes'), '%S+') do
    unsent = unsent + call('ZREM', key('outbox:' .. outbox), event .. ' ' .. job)
  end
  return unsent
end

-- Lists a job that a fallback answered, for a refit to learn from. That does not keep it from expiring.
local function keep_answer(job)
  call('HSET', job_key(job), 'answer_entry', call('XADD', key('answers'), 'MAXLEN', MOST_ANSWERS, '*', 'job', job))
  call('XTRIM', key('answers'), 'MINID', math.max(now - field(job, 'keep'), 0))
end

-- Counts the standing verdicts that reverse this action for the job's text. A copy's revision has a suffix.
local function remember_overturn(job, action, by)
  local text = action .. ':' .. string.sub(revision_of(job), 1, REVISION_CHARACTERS)
  if call('HINCRBY', key('overturned'), text, by) <= 0 then call('HDEL', key('overturned'), text) end
  count('overturn_edits')
end

-- A place in review:order, as text that sorts as its two numbers do.
local function position(rank, turn) return string.format('%015.0f-%015.0f', tonumber(rank), tonumber(turn)) end

-- Items are claimed in order of rank, which is a time. So an urgent item can be given a head start,
-- and an old one still comes first in the end.
local function enter_review(job, rank)
  local entry = call('XADD', key('review'), '*', 'job', job)
  local place = field(job, 'place') or position(rank, call('INCR', key('review:turn')))
  call('ZADD', key('review:open'), rank, job)
  call('ZADD', key('review:order'), 0, place .. ' ' .. job)
  call('HSET', job_key(job), 'review', entry, 'rank', rank, 'place', place)
  hold(job)
end

local function leave_review(job)
  local entry = field(job, 'review')
  if not entry then return false end
  call('XDEL', key('review'), entry)
  call('ZREM', key('review:open'), job)
  call('ZREM', key('review:leased'), job)
  call('ZREM', key('review:order'), (field(job, 'place') or '') .. ' ' .. job)
  call('HDEL', job_key(job), 'review', 'lease', 'leased_until')
  return true
end

-- A message can have megabytes, so it comes only when asked for.
local function describe(job, with_message)
  local stored = {}
  for _, name in ipairs(call('HKEYS', job_key(job))) do
    if name ~= 'state' and (with_message or name ~= 'message') then
      stored[#stored + 1] = name
      stored[#stored + 1] = field(job, name)
    end
  end
  return {job, call('HGET', index_key(job), 'latest') or '', stored}
end

local function waiting()
  local total = 0
  for _, tier in ipairs(call('SMEMBERS', key('tiers'))) do total = total + call('XLEN', key('tier:' .. tier)) end
  return total
end

-- Review is read in the order that it is claimed in, and the other streams in order of arrival.
local function entries(stream, after, limit)
  if stream ~= 'review' then return call('XRANGE', key(stream), '(' .. after, '+', 'COUNT', limit) end
  local past, found = '(' .. position(string.match(after, '(%d+)-(%d+)')) .. '!', {}
  for place, item in ipairs(call('ZRANGEBYLEX', key('review:order'), past, '+', 'LIMIT', 0, limit)) do
    local entry, job = string.match(item, '^(%S+) (.*)$')
    found[place] = {entry, {'job', job}}
  end
  return found
end

-- Entries of a stream after a cursor, each with its job, and whether there may be more.
function operations.page()
  local stream, after, limit, with_messages = argument(), argument(), number(), number() == 1
  local page, bytes = {}, 0
  for place, entry in ipairs(entries(stream, after, limit)) do
    if bytes > PAGE_BYTES then return {now, page, 1} end
    page[place] = {entry[1], describe(entry[2][2], with_messages)}
    if with_messages then bytes = bytes + call('HSTRLEN', job_key(entry[2][2]), 'message') end
  end
  return {now, page, #page == limit and 1 or 0}
end

-- A full Redis refuses a script whose first write adds data, and lets any other run to its end. So all but
-- new work begins with a deletion, and what was accepted can always finish.
local NO_DELETION = {submit = true, keep_copies = true, keep_answers = true, appeal = true, probe = true,
  page = true, look_up = true, search = true, stats = true}
if not NO_DELETION[ARGV[1]] then call('DEL', key('nothing')) end

function operations.probe() call('SET', key('probe'), now, 'PX', 1000) end
