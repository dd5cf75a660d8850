-- The log's entries with messages before the seq args.before, newest first, as far as its budget goes.
-- args.text  leaves out entries that surely lack it. An escape in their JSON may hide it.
-- Returns {the seq to go on from or 0, the highest seq that is not to be shown, then each entry's time and event}.
local Budget = include('budget')
local Log = include('messages/log')
local Tenant = include('tenant')

if not Tenant.record then return {0, 0} end
local Reach, SEQS_PER_READ, MOST_BYTES = include('trace/reach'), 32, 128 * 1024
local page, bytes, last = {0, Reach.floor}, 0, math.min((args.before or math.huge) - 1, Tenant.record.seq)
local newest = last > Reach.floor and Log.entries(last, '+', 1)[1]
last = newest and newest.last or 0

while last > Reach.floor do
  local from = math.max(last - SEQS_PER_READ, Reach.floor) + 1
  local entries = Log.entries(from, last, SEQS_PER_READ)
  for i = #entries, 1, -1 do
    local entry = entries[i]
    if Reach.is_too_old(entry) then return page end
    if bytes > MOST_BYTES or bytes > 0 and #page > 2 * args.limit or Budget.is_spent() then
      page[1] = entry.last + 1
      return page
    end
    if not args.text or string.find(entry.event, args.text, 1, true) or string.find(entry.event, '\\', 1, true) then
      page[#page + 1], page[#page + 2], bytes = entry.at, entry.event, bytes + #entry.event
    end
    Budget.spend(3 + #entry.event / 250)
  end
  Budget.spend(5)
  last = from - 1
end
return page
