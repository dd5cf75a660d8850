-- A job writes the `missed` events of one `notify_offline` message. It is stored in the step that
-- publishes the message, so that anyone can finish it. Its set of indexes starts as the message's recipients, and each
-- leaves it once: by confirming, or by being reported. Those without a socket are reported at once, and all who are
-- left at the deadline.
--
-- A job is the table that `describe` in events/missed.py makes, and:
--   epoch     the tenant's, since in another the indexes mean other users
--   deadline  until when confirmations are awaited
--   next      the index from which recipients still have to be checked for a socket
--   id_digest if the message has an id, its name in messages/ids.lua
--   unknown   recipients who have no index, by name
local Budget = include('budget')
local Events = include('events/events')
local Graph = include('access/graph')
local Indexes = include('indexes')
local Tenant = include('tenant')
local Missed = {}

Missed.DUE = key('missed-jobs', 'due') -- the jobs, by when anyone should next work on them
local USERS_PER_PAGE = 1000
local WORKER_GRACE_MS = 2000
-- Copying the recipients may overdraw a script's budget, since only in the publishing step is it exact.
local COPY_OVERDRAFT = 5000

function Missed.recipients_key(name)
  return key('missed-jobs', name .. ':users')
end

-- Lets a retraction find a job of an earlier format.
local function index(job)
  local Ids, id = include('messages/ids'), string.match(job.fields, '^"message_id":(".-"),"data":')
  job.id_digest = Ids.digest('', cjson.decode(id or string.match(job.fields, ':(.*)')))
  Ids.add_older(job.id_digest, {0, 0, '', 0, job.name})
  include('messages/id_sweep').set_expiry()
  call('SET', key('missed-jobs', job.name), cmsgpack.pack(job), 'KEEPTTL')
end

function Missed.load(name)
  local packed = Tenant.record and call('GET', key('missed-jobs', name))
  Budget.spend(10 + #(packed or '') / 100)
  local job = packed and cmsgpack.unpack(packed)
  if not job or job.epoch ~= Tenant.record.epoch then return false end
  if not job.id_digest and string.find(job.fields, '^"message_id":"') then index(job) end
  return job
end

-- Returns whether there was such a job.
function Missed.delete(name)
  call('ZREM', Missed.DUE, name)
  return call('UNLINK', key('missed-jobs', name), Missed.recipients_key(name)) > 0
end

-- Stores the job, or deletes it if nobody is left. While it has work to do, others leave it to its worker for a moment.
function Missed.save(job)
  local recipients, ms = Missed.recipients_key(job.name), Events.retention().ms
  if not job.next and Indexes.count(recipients) == 0 then return Missed.delete(job.name) end
  call('SET', key('missed-jobs', job.name), cmsgpack.pack(job), 'PX', ms + job.confirm_ms)
  call('PEXPIRE', recipients, ms + job.confirm_ms)
  call('ZADD', Missed.DUE, job.next and math.min(now + WORKER_GRACE_MS, job.deadline) or job.deadline, job.name)
  Budget.spend(15)
end

-- Takes ids off the list while the budget lasts. Returns their indexes, and adds those that have none to `unknown`.
local function take_indexes(ids, unknown)
  local indexes = {}
  while #ids > 0 and not Budget.is_spent(COPY_OVERDRAFT - #indexes) do
    local id = table.remove(ids)
    local user = Graph.find_user(id)
    if user then indexes[#indexes + 1] = user.index else unknown[#unknown + 1] = id end
    Budget.spend(1)
  end
  return indexes
end

-- `segment` is a flag or a bucket, and says whether it is one of `only`.
local function narrow(recipients, segment)
  if segment.kind == 'flag' then
    return Indexes.narrow(recipients, include('segments/flags').key(segment.name), segment.only)
  end
  local Buckets, users = include('segments/buckets'), key('scratch')
  local experiment = Buckets.load_experiment(segment.experiment)
  local code = Buckets.code_of(experiment, segment.name)
  if code then Buckets.collect(experiment, code, users) end
  Indexes.narrow(recipients, users, segment.only)
  call('DEL', users)
end

-- Turns a slice of the job's targets into recipients. Returns whether all have been.
function Missed.copy_recipients(job)
  local targets, recipients = job.targets, Missed.recipients_key(job.name)
  if not targets then return true end
  if Budget.is_spent(COPY_OVERDRAFT) then return false end
  if targets.all then
    Indexes.fill(recipients)
    targets.all, targets.teams = false, {}
  end
  while #targets.teams > 0 and not Budget.is_spent(COPY_OVERDRAFT) do
    local team = table.remove(targets.teams)
    if Graph.is_granted(team) and call('COPY', key('teams', team), recipients) == 0 then
      Indexes.merge(recipients, key('teams', team))
    end
    Budget.spend(10 + Tenant.number('users') / 20000)
  end
  if #targets.teams == 0 then Indexes.add(recipients, take_indexes(targets.users, job.unknown)) end
  if #targets.teams + #targets.users == 0 then Indexes.remove(recipients, take_indexes(targets.exclude, {})) end
  if #targets.teams + #targets.users + #targets.exclude > 0 then return false end
  local segments = targets.segments or {}
  while #segments > 0 and not Budget.is_spent(COPY_OVERDRAFT) do
    if segments[#segments].only then job.unknown = {} end -- a user who was never named is in no segment
    narrow(recipients, table.remove(segments))
  end
  if #segments == 0 then job.targets = nil end
  return not job.targets
end

-- `notifying` holds {job, the message's cursor or false} for each message, in the order in which they were published.
-- Call it just after publishing them: that is how nodes match the jobs with the messages.
function Missed.add_jobs(notifying)
  local names = {}
  for i, pair in ipairs(notifying) do
    local job = pair[1]
    names[i], job.epoch, job.cursor = job.name, Tenant.record.epoch, pair[2]
    job.deadline, job.next, job.unknown = now + job.confirm_ms, 0, {}
    Missed.copy_recipients(job)
    Missed.save(job)
  end
  Events.notify_once()
  Tenant.emit('confirm', names)
end

local function report_page(job, pages)
  local recipients = Missed.recipients_key(job.name)
  local is_late = now >= job.deadline
  local listed = Indexes.list(recipients, not is_late and job.next or 0, USERS_PER_PAGE)
  local missed = is_late and listed or include('presence/presence').without_socket(listed)
  Indexes.remove(recipients, missed)

  local ids = Graph.ids_at(missed)
  while #listed < USERS_PER_PAGE and #ids < USERS_PER_PAGE and #job.unknown > 0 do
    ids[#ids + 1] = table.remove(job.unknown)
  end
  if #ids > 0 then
    table.sort(ids)
    local cursor = cjson.encode(job.cursor or cjson.null)
    local fields = (job.author and ',"author":' .. cjson.encode(job.author) or '') .. ',' .. job.fields
    for _, users in ipairs(Events.user_lists(ids)) do
      pages[#pages + 1] = '{"users":' .. users .. ',"cursor":' .. cursor .. fields .. '}'
      if job.id_digest then pages.jobs[#pages] = job end
    end
    Budget.spend(50 + 4 * #ids + #job.fields / 100)
  end
  local is_last = #listed < USERS_PER_PAGE and #job.unknown == 0
  job.next = not is_last and (#listed > 0 and listed[#listed] + 1 or job.next or 0) or nil
end

-- Adds the events that are due to `pages`, as far as the budget goes. Returns whether it has added them all.
function Missed.report(job, pages)
  job.next = job.next or now >= job.deadline and 0 or nil
  while job.next and not Budget.is_spent() do report_page(job, pages) end
  return not job.next
end

-- Writes the events that `report` has added to `pages`, which began as {jobs = {}}.
function Missed.record(pages)
  if #pages == 0 then return end
  Events.record_all('missed', pages)
  local stream = Events.stream()
  for i = 1, #pages do
    local job, id = pages.jobs[i], string.format('%d-%d', stream.at, stream.seq - #pages + i)
    if job then include('messages/ids').add_missed_event(job.id_digest, job.name, id) end
  end
  if next(pages.jobs) then include('messages/id_sweep').set_expiry() end
end

return Missed
