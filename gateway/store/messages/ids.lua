-- Finds a message by its sender and id: for 15 minutes to refuse a duplicate, and after that for as long as the log or
-- the events hold it. KEY maps a digest of the two to the places of such messages, packed in a row, the newest first.
-- A place is {time in ms, seq or 0, tag, the number of its `send` event or 0}. That of a `notify_offline` message goes
-- on with its job's name and the ids of its `missed` events. A retraction leaves a place with RETRACTED for a number.
--
-- id_sweep.lua removes what nothing holds any more. An id that is still in its 15 minutes then spills into an expiring
-- key of its own, so that a flood cannot make the hash larger than the log and the events.
local Tenant = include('tenant')
local Ids = {KEY = key('message-ids'), WINDOW_MS = 900000, RETRACTED = -1}

-- `sender` is '' for a backend.
function Ids.digest(sender, id)
  return redis.sha1hex(Tenant.record.epoch .. sender .. '\n' .. id)
end

-- Records a message's place, unless it is a duplicate. Then it returns true, and the first one's cursor or false.
-- The caller ends with `sweep_if_due`, and saves the head.
function Ids.remember(digest, place)
  local record, packed = Tenant.record, cmsgpack.pack(place)
  local spilled = now < record.ids_spilled and call('GET', key('message-id', digest))
  if spilled then return true, cmsgpack.unpack(spilled) or false end
  if call('HSETNX', Ids.KEY, digest, packed) == 0 then
    local earlier = call('HGET', Ids.KEY, digest)
    local at, seq, tag = unpack((cmsgpack.unpack(earlier)))
    if at > now - Ids.WINDOW_MS then return true, seq > 0 and {record.epoch, seq, tag} end
    call('HSET', Ids.KEY, digest, packed .. earlier)
  end
  record.ids_credit = record.ids_credit - 1
end

function Ids.is_duplicate(digest)
  if now < Tenant.record.ids_spilled and exists(key('message-id', digest)) then return true end
  local newest = Ids.places(digest)[1]
  return newest and newest[1] > now - Ids.WINDOW_MS
end

function Ids.places(digest)
  return {cmsgpack.unpack(call('HGET', Ids.KEY, digest) or '')}
end

function Ids.add_older(digest, place)
  call('HSET', Ids.KEY, digest, (call('HGET', Ids.KEY, digest) or '') .. cmsgpack.pack(place))
end

-- Makes the id a duplicate of the `newest` place, if any, for 15 minutes from now. Of its places only `kept` stay.
-- The caller saves the head.
function Ids.mark_retracted(digest, newest, kept)
  local mark = {now, newest and newest[2] or 0, newest and newest[3] or '', Ids.RETRACTED}
  if kept[1] and kept[1][4] == Ids.RETRACTED then table.remove(kept, 1) end
  Tenant.record.ids_credit = Tenant.record.ids_credit - call('HSET', Ids.KEY, digest, cmsgpack.pack(mark, unpack(kept)))
  Ids.sweep_if_due()
end

function Ids.add_missed_event(digest, job_name, event_id)
  local places = Ids.places(digest)
  for _, place in ipairs(places) do
    if place[5] == job_name then place[#place + 1] = event_id end
  end
  if #places > 0 then call('HSET', Ids.KEY, digest, cmsgpack.pack(unpack(places))) end
end

function Ids.sweep_if_due()
  if Tenant.record.ids_credit < 0 or now >= Tenant.record.ids_due then include('messages/id_sweep').sweep() end
end

return Ids
