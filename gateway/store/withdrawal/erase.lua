-- One slice of withdrawing all that args.users sent or authored. Returns the args.progress of the next, or nil.
-- Jobs come before events, since a job writes events. Each stream is read as far as it reached when its turn came.
local Budget = include('budget')
local Copies = include('withdrawal/copies')
local Events = include('events/events')
local Log = include('messages/log')
local Missed = include('events/missed')
local Once = include('once')
local Tenant = include('tenant')

if not Tenant.record then return Once.run(function() return nil end) end
local Ledger, ENTRIES_PER_READ = include('events/ledger'), 16
local progress, is_changed, events, users = args.progress, false, {}, set_of(args.users)
-- Another server may lack what the earlier slices did.
local data_set = args.server .. Tenant.record.epoch
if not progress or progress.data_set ~= data_set then progress = {data_set = data_set, part = 'items', from = 1} end

-- `from` counts the users. Items are saved once in a script, so no other slice of theirs follows in this one.
local function erase_items()
  local Items, MOST = include('items/items'), 200
  while args.users[progress.from] and not Budget.is_spent() do
    local ids = Items.indexed('a' .. args.users[progress.from], MOST)
    for _, id in ipairs(ids) do
      if not Budget.is_spent() then Items.delete(id) end
    end
    is_changed = is_changed or #ids > 0
    if #ids == MOST or #ids > 0 and Budget.is_spent() then Budget.renew(0) else progress.from = progress.from + 1 end
    Budget.spend(5)
  end
  Items.save()
  if not args.users[progress.from] then progress.part, progress.from = 'jobs', '0' end
end

local function erase_jobs()
  local page = include('scan').page('ZSCAN', Missed.DUE, progress.from, 'COUNT', 20)
  for i = 1, #page[2], 2 do
    local job = Missed.load(page[2][i])
    if job and users[job.author] then is_changed = Missed.delete(job.name) or is_changed end
  end
  progress.from = page[1]
  if page[1] == '0' then progress.part, progress.from, progress.to = 'log', 1, Tenant.record.seq end
end

local function erase_in_entry(entry)
  local event = Copies.unpack(entry)
  if not event then return end
  local authors, positions = event[Copies.AUTHORS] or {}, {}
  for i = 1, #event[Copies.BODIES] do
    if users[Copies.sender(event, i)] or users[authors[i]] then positions[#positions + 1] = i end
  end
  if #positions > 0 then Copies.blank(entry, event, positions) end
  is_changed = is_changed or #positions > 0
end

local function erase_in_log()
  local entries = Log.entries(progress.from, progress.to, ENTRIES_PER_READ)
  for _, entry in ipairs(entries) do
    if Budget.is_spent() then return end
    erase_in_entry(entry)
    Budget.spend(4)
    progress.from = entry.last + 1
  end
  if #entries > 0 then return end
  local stream = Events.stream()
  progress.part, progress.from, progress.to = 'events', '-', string.format('%d-%d', stream.at, stream.seq)
end

-- It reads the events as messages/publish.lua and events/missed.lua write them. Lua cannot decode all that they hold.
local function is_theirs(entry)
  local first
  if entry.kind == 'send' then
    first = string.match(entry.data, '"user":()"') -- format 1 has the cursor first
  elseif entry.kind == 'missed' then
    local after_cursor = string.match(entry.data, '%],"cursor":[^,]+()')
    first = after_cursor and string.match(entry.data, '^,"author":()"', after_cursor)
  end
  local last = first and string.match(entry.data, '()","%a', first + 1) -- the next field begins there
  return last and users[cjson.decode(string.sub(entry.data, first, last))]
end

local function erase_in_events()
  local entries, work = Ledger.read(progress.from, progress.to, ENTRIES_PER_READ)
  for _, entry in ipairs(entries) do
    if is_theirs(entry) then events[#events + 1], work = entry, work + 15 end
    progress.from = '(' .. entry.id
  end
  Budget.spend(work)
  if #entries == 0 then progress = nil end
end

local PARTS = {items = erase_items, jobs = erase_jobs, log = erase_in_log, events = erase_in_events}
return Once.run(function()
  while progress and not Budget.is_spent() do PARTS[progress.part]() end
  Copies.delete_events(events)
  if is_changed or #events > 0 then Copies.stamp() end
  return progress
end)
