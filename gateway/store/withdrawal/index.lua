-- One slice of giving messages/ids.lua the messages and events that it lacks, since an earlier format wrote them, or a
-- tenant that has started over. The tenant's `unindexed_seq` and `unindexed_event` say where they end.
-- Only Python can read any JSON, so it returns a page, and the next call brings the places in that page.
-- args.places  {sender, id, place} for each;  args.page  that page's name
-- Returns {the page's name, its `logged` events, its entries of the events}, or nil at the end.
local Budget = include('budget')
local Ids = include('messages/ids')
local Log = include('messages/log')
local Missed = include('events/missed')
local Tenant = include('tenant')

local record, MOST_MESSAGES, MOST_BYTES = Tenant.record, 300, 256 * 1024
if not (record and record.unindexed_event) then return nil end

-- The tenant's `indexed` is how far this has got, so that callers share the work and a lost slice is done again.
local indexed = record.indexed or 'jobs 0'
if args.page and args.page[1] == record.epoch .. indexed then
  for _, found in ipairs(args.places) do Ids.add_older(Ids.digest(found[1], found[2]), found[3]) end
  indexed = args.page[2]
  Tenant.save({indexed = indexed})
  include('messages/id_sweep').set_expiry()
end

local part, from = string.match(indexed, '(%a+) (.+)')
local page, following, bytes = {logged = {}, events = {}}, indexed, 0
if part == 'jobs' then
  local jobs = include('scan').page('ZSCAN', Missed.DUE, from, 'COUNT', 20)
  for i = 1, #jobs[2], 2 do Missed.load(jobs[2][i]) end -- which indexes it
  following = jobs[1] == '0' and 'log 1' or 'jobs ' .. jobs[1]
elseif part == 'log' then
  local last = from - 1
  while last - from < MOST_MESSAGES and bytes < MOST_BYTES do
    local entry = Log.entries(last + 1, Tenant.number('unindexed_seq'), 1)[1]
    following = entry and string.format('log %d', entry.last + 1) or 'events 0-0'
    if not entry then break end
    page.logged[#page.logged + 1], last, bytes = entry.event, entry.last, bytes + #entry.event
  end
else
  local Ledger = include('events/ledger')
  Budget.renew(1000)
  repeat
    local entries, work = Ledger.read('(' .. from, '+', 8)
    for _, entry in ipairs(entries) do
      if select(2, Ledger.parse_id(entry.id)) > Tenant.number('unindexed_event') then break end
      page.events[#page.events + 1], from = {entry.id, entry.kind, entry.data}, entry.id
    end
    Budget.spend(work)
  until #entries == 0 or from ~= entries[#entries].id or Budget.is_spent()
  if #page.events == 0 then
    call('HDEL', Tenant.KEY, 'unindexed_seq', 'unindexed_event', 'indexed')
    return nil
  end
  following = 'events ' .. from
end
return {{record.epoch .. indexed, following}, page.logged, page.events}
