function operations.note() note(argument(), argument(), argument(), argument()) end

-- Removes one revision, and leaves the message's others as they are.
local function drop(job)
  local index, held = index_key(job), tonumber(field(job, 'holds') or 0) > 0
  -- Only a hash of the text says that it was overturned, and that outlasts the text.
  call('HDEL', job_key(job), 'overturns')
  if erase_job(job) == 0 then return 0 end
  call('HDEL', index, 'revision:' .. revision_of(job))
  if not string.find(table.concat(call('HKEYS', index)), 'revision:', 1, true) then
    call('DEL', index)
  elseif held and call('HINCRBY', index, 'holds', -1) == 0 then
    call('PEXPIREAT', index, call('HGET', index, 'expiry') or now)
  end
  return 1
end

-- Drops the jobs that entered a stream over `age` ago. Returns how many, and whether there may be more.
function operations.purge()
  local stream, before, limit, dropped = key(argument()), math.max(now - number(), 0), number(), 0
  local found = call('XRANGE', stream, '-', before, 'COUNT', limit)
  for _, entry in ipairs(found) do
    dropped = dropped + drop(entry[2][2])
    call('XDEL', stream, entry[1])
  end
  if dropped > 0 then count('erasures') end
  return {dropped, #found == limit and 1 or 0}
end

local function has(text, part) return text and string.find(text, part, 1, true) end

-- The first label in a decision or a verdict is its own.
local function is_labelled(json, label)
  local _, last = string.find(json or '', '"label":', 1, true)
  return last and string.sub(json, last + 1, last + #label) == label
end

local function has_words(text, words)
  for _, spellings in ipairs(words) do
    local found = false
    for _, spelling in ipairs(spellings) do found = found or has(text, spelling) end
    if not found then return false end
  end
  return true
end

-- A job can be in several streams. This is the one that a search finds it in.
local function home_of(status, waits, verdict)
  if status == 'queued' or status == 'dead' then return status end
  return verdict and 'verdicts' or waits and 'review' or 'results'
end

local function matches(job, stream, wanted)
  local status, waits, verdict, audit, accepted =
    unpack(call('HMGET', job_key(job), 'status', 'review', 'verdict', 'audit', 'accepted'))
  if not status or home_of(status, waits, verdict) ~= (has(stream, 'tier:') and 'queued' or stream) then return false end
  if tonumber(accepted) < wanted.since or tonumber(accepted) >= wanted.before then return false end
  if wanted.reviewer ~= '' and not has(verdict, '"reviewer":' .. wanted.reviewer) then return false end
  -- No filter may give away the router's guess on an audit that waits for its verdict.
  local blind = audit and not verdict
  if wanted.outcome == 'allow' or wanted.outcome == 'block' then
    if blind or not has(field(job, 'decision'), '"action":"' .. wanted.outcome .. '"') then return false end
  elseif wanted.outcome ~= '' and wanted.outcome ~= (blind and 'review' or status) then
    return false
  end
  return wanted.label == '' or (not blind and is_labelled(verdict or field(job, 'decision'), wanted.label))
end

local function mentions(job, words)
  local text = string.lower(field(job, 'message') or '')
  -- The second look leaves out the names of the stored fields.
  return has_words(text, words) and has_words((string.gsub(string.gsub(text, '":null', '":'), '"[%w_]+":', '')), words)
end

-- Looks at so many entries of a stream, newest first. Returns those that match, and where to go on.
function operations.search()
  local stream, newest, most, limit = argument(), argument(), number(), number()
  local wanted = {since = number(), before = number(), label = argument(), outcome = argument(), reviewer = argument()}
  local words, found = {}, {}
  while more() do
    local spellings = {}
    for place = 1, number() do spellings[place] = string.lower(argument()) end
    words[#words + 1] = spellings
  end
  local page = call('XREVRANGE', key(stream), newest, wanted.since, 'COUNT', most)
  for _, entry in ipairs(page) do
    local job = entry[2][2]
    if (#words == 0 or mentions(job, words)) and matches(job, stream, wanted) then
      found[#found + 1] = {entry[1], job}
      if #found == limit then return {found, entry[1]} end
    end
  end
  return {found, #page == most and page[most][1] or ''}
end
