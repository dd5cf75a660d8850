-- Finds and removes the copies of messages: in the log, in the events, and in unfinished `missed` work.
local Budget = include('budget')
local Log = include('messages/log')
local Tenant = include('tenant')
local Copies = {}

-- The fields of a `logged` event; see `Log.append`.
Copies.FIRST, Copies.SENDERS, Copies.BODIES, Copies.AUTHORS = 3, 7, 8, 9

-- The entry's event, unless this version cannot read it.
function Copies.unpack(entry)
  local _, event = pcall(cmsgpack.unpack, entry.event)
  Budget.spend(5 + #entry.event / 200)
  return type(event) == 'table' and type(event[Copies.BODIES]) == 'table' and event or nil
end

function Copies.sender(event, position)
  local senders = event[Copies.SENDERS]
  return type(senders) == 'table' and senders[position] or senders
end

-- Empties the entry's messages at these positions. They keep their numbers, so every cursor stays valid.
function Copies.blank(entry, event, positions)
  local bodies, authors, senders = event[Copies.BODIES], event[Copies.AUTHORS] or {}, {}
  for i = 1, #bodies do senders[i] = Copies.sender(event, i) end
  for _, i in ipairs(positions) do bodies[i], senders[i], authors[i] = '', '', false end
  event[Copies.SENDERS] = senders
  Log.rewrite(entry, cmsgpack.pack(event))
  Budget.spend(20 + #bodies + #entry.event / 200)
end

-- The log's entry that holds the message with this number, its event, the message's position there, and its body.
-- It returns nothing if the message has been dropped or withdrawn.
function Copies.find_logged(seq)
  local entry = seq > 0 and Log.entries(seq, '+', 1)[1]
  local event = entry and Copies.unpack(entry)
  local position = event and seq - event[Copies.FIRST] + 1
  local body = event and event[Copies.BODIES][position]
  if body and body ~= '' then return entry, event, position, body end
end

function Copies.find_event(id)
  local entries, work = include('events/ledger').read(id, id, 1)
  Budget.spend(work)
  return entries[1]
end

-- The `send` event of one of the places in messages/ids.lua.
function Copies.find_send(place)
  return place[4] > 0 and Copies.find_event(string.format('%d-%d', place[1], place[4])) or nil
end

function Copies.delete_events(entries)
  if #entries == 0 then return end
  include('events/ledger').withdraw(entries)
  Budget.spend(30 + 10 * #entries)
  -- Consumers then give back what they have fetched ahead. See events/notifications.py.
  redis.pcall('PUBLISH', prefix .. 'events', string.sub(hash_tag, 2, -2) .. '\nwithdrawn')
end

-- Ends a withdrawal with a stamp, so that a Redis which loses it is found out. It saves the tenant's head.
function Copies.stamp()
  Tenant.save_head()
  include('access/history').emit_change('withdrawn', false)
end

return Copies
