-- Lends a consumer of args.group up to args.limit events of args.kinds for args.lease_ms: first those whose last
-- loan has run out, then new ones. Events that the group will never see become one notice, lent in the same way.
-- args.max_bytes  of data, unless one event alone has more
-- args.ordered    the group may have only one loan in the tenant, which is repeated unchanged until it is acknowledged
-- Returns `Loan`.
local Budget = include('budget')
local Consumers = include('events/consumers')
local Events = include('events/events')
local Missed = include('events/missed')
local Tenant = include('tenant')

if not Tenant.record then return reply({entries = {}}) end
local LOANS = Consumers.loans_key(args.group)
local Ledger, stream, wanted = include('events/ledger'), Events.stream(), set_of(args.kinds)
if stream.seq > 0 and not Ledger.trim() then return reply({entries = {}, wait_ms = 0}) end
local entries, bytes, lost = {}, 0, 0

local function is_full()
  return #entries >= args.limit or bytes >= args.max_bytes or Budget.is_spent()
end

local function lend(id, kind, data)
  entries[#entries + 1], bytes = {id, kind, data}, bytes + #data
  call('ZADD', LOANS, now + args.lease_ms, id)
  Budget.spend(3)
end

-- A notice is in no stream, so its id ends in its count.
local function lend_notice(id)
  lend(id, 'trimmed', '{"count":' .. string.match(id, '%d+$') .. '}')
end

local function read(from, to, count)
  local found, work = Ledger.read(from, to, count)
  Budget.spend(work)
  return found
end

for _, id in ipairs(call('ZRANGE', LOANS, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.limit + 1)) do
  if is_full() and not args.ordered then break end
  if string.find(id, 'trimmed') then
    lend_notice(id)
  else
    local entry = read(id, id, 1)[1]
    if entry then
      lend(id, entry.kind, entry.data)
    else
      local _, number = Ledger.parse_id(id)
      lost = lost + call('ZREM', LOANS, id) - Ledger.count_withdrawn(number - 1, number)
    end
  end
end

local start = Consumers.position(args.group)
local _, start_seq = Ledger.parse_id(start)
local position, seq, skipped = start, start_seq, 0
local has_dropped = Ledger.has_dropped(args.kinds, seq) or wanted.send and Ledger.has_dropped({'live'}, seq)
local is_blocked = args.ordered and exists(LOANS)
while seq < stream.seq and not is_full() and not is_blocked do
  local found = read('(' .. position, '+', math.min(16, args.limit - #entries))
  for _, entry in ipairs(found) do
    if wanted[entry.kind] and bytes > 0 and bytes + #entry.data > args.max_bytes then
      bytes = args.max_bytes
      break
    end
    local _, following = Ledger.parse_id(entry.id)
    position, seq, skipped = entry.id, following, skipped + following - seq - 1
    if wanted[entry.kind] then lend(entry.id, entry.kind, entry.data) end
  end
  if #found == 0 then
    position, seq, skipped = stream.at .. '-' .. stream.seq, stream.seq, skipped + stream.seq - seq
  end
end
if position ~= start then Consumers.set_position(args.group, position) end
if has_dropped then lost = lost + skipped - Ledger.count_withdrawn(start_seq, seq) end
if lost > 0 then lend_notice(now .. '-0-trimmed-' .. call('HINCRBY', Events.STATE, 'serial', 1) .. '-' .. lost) end

local function soonest(name)
  return tonumber(call('ZRANGE', name, 0, 0, 'WITHSCORES')[2]) or math.huge
end

local job_due = wanted.missed and soonest(Missed.DUE) or math.huge
-- A consumer comes back even to a quiet tenant, before its group would count as unused.
local renewal_due = seq > 0 and now + math.floor(Consumers.renew(args.group) / 2) or math.huge
local has_more = seq < stream.seq and not (args.ordered and exists(LOANS))
local due = has_more and now or math.min(soonest(LOANS), job_due, renewal_due)
if seq >= stream.seq and stream.notified then
  stream.notified = false
  Events.save()
end
return reply({
  entries = entries, deadline = now + args.lease_ms, has_job = job_due <= now,
  wait_ms = due < math.huge and math.max(0, due - now) or nil,
})
