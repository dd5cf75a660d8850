-- One slice of withdrawing all that args.user sent or authored. Returns the args.progress of the next, or nil.
-- Jobs come before events, since a job writes events. Each stream is read as far as it reached when its turn came.
local Budget = include('budget')
local Copies = include('withdrawal/copies')
local Events = include('events/events')
local Log = include('messages/log')
local Missed = include('events/missed')
local Tenant = include('tenant')

if not Tenant.record then return reply(nil) end
local Ledger, ENTRIES_PER_READ = include('events/ledger'), 16
local progress, is_changed, events = args.progress, false, {}
-- Another server may lack what the earlier slices did.
local data_set = args.server .. Tenant.record.epoch
if not progress or progress.data_set ~= data_set then progress = {data_set = data_set, part = 'jobs', from = '0'} end

local function erase_jobs()
  local page = include('scan').page('ZSCAN', Missed.DUE, progress.from, 'COUNT', 20)
  for i = 1, #page[2], 2 do
    local job = Missed.load(page[2][i])
    if job and job.author == args.user then is_changed = Missed.delete(job.name) or is_changed end
  end
  progress.from = page[1]
  if page[1] == '0' then progress.part, progress.from, progress.to = 'log', 1, Tenant.record.seq end
end

local PACKED_USER = cmsgpack.pack(args.user)

local function erase_in_entry(entry)
  local event = string.find(entry.event, PACKED_USER, 1, true) and Copies.unpack(entry)
  if not event then return end
  local authors, positions = event[Copies.AUTHORS] or {}, {}
  for i = 1, #event[Copies.BODIES] do
    if Copies.sender(event, i) == args.user or authors[i] == args.user then positions[#positions + 1] = i end
  end
  if #positions > 0 then Copies.blank(entry, event, positions) end
  is_changed = is_changed or #positions > 0
end

local function erase_in_log()
  local entries = Log.entries(progress.from, progress.to, ENTRIES_PER_READ)
  for _, entry in ipairs(entries) do
    if Budget.is_spent() then return end
    erase_in_entry(entry)
    Budget.spend(4 + #entry.event / 500)
    progress.from = entry.last + 1
  end
  if #entries > 0 then return end
  local stream = Events.stream()
  progress.part, progress.from, progress.to = 'events', '-', string.format('%d-%d', stream.at, stream.seq)
end

local SENDER, AUTHOR = '{"user":' .. cjson.encode(args.user) .. ',', ',"author":' .. cjson.encode(args.user) .. ','

-- It reads the events as messages/publish.lua and events/missed.lua write them.
local function is_theirs(entry)
  if entry.kind == 'send' then return string.sub(entry.data, 1, #SENDER) == SENDER end
  local _, last = string.find(entry.kind == 'missed' and entry.data or '', '%],"cursor":[^,]+')
  return last and string.sub(entry.data, last + 1, last + #AUTHOR) == AUTHOR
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

local PARTS = {jobs = erase_jobs, log = erase_in_log, events = erase_in_events}
while progress and not Budget.is_spent() do PARTS[progress.part]() end
Copies.delete_events(events)
if is_changed or #events > 0 then Copies.stamp() end
return reply(progress)
