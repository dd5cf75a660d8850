-- The tenant's record and its private channel. `Tenant.record` is nil until somebody names it in a write.
--
-- What changes with each message is packed into the one field `head`, and is saved by `save_head`:
--   seq, tag, written       the log's position, and how many bytes of messages led there
--   log_bytes               what the log holds
--   log_credit, log_due     how much may be written, and until when, before the log is next trimmed
--   ids_credit, ids_due     the same for the sweep of message ids
--   ids_spilled             until when an id may be remembered outside their hash
-- `save_head` also saves the field `events`, which events/events.lua packs. Three fields spare a send its look-ups:
--   revoked                 no token with a later `iat` is revoked
--   unfinished              is set if a change of access may be unfinished
--   allowance               is set if there is a quota of messages; see quotas/allowance.lua
local Tenant = {
  FORMAT = '3', KEY = key('tenant'), USERS = key('users'), GROUPS = key('groups'), GRANTS = key('grants'),
}

-- The fields that publishing does not need are read when the first of them is used.
local function read_rest(record, field)
  setmetatable(record, nil)
  local fields = call('HGETALL', Tenant.KEY)
  for i = 1, #fields, 2 do record[fields[i]] = record[fields[i]] or fields[i + 1] end
  return record[field]
end

do
  local format, server, epoch, stale, revoked, unfinished, head, events, allowance = unpack(call('HMGET', Tenant.KEY,
    'format', 'server', 'epoch', 'stale', 'revoked', 'unfinished', 'head', 'events', 'allowance'))
  if format and format ~= Tenant.FORMAT and format ~= '1' and format ~= '2' then
    refuse('FORMAT', 'The tenant is stored in format ' .. format .. ', and this version knows only format '
      .. Tenant.FORMAT .. '. Upgrade bitmap-gateway.')
  end
  -- These four keys only make sense together. If Redis has evicted one, the tenant counts as flushed.
  if format and call('EXISTS', Tenant.USERS, Tenant.GROUPS, Tenant.GRANTS) == 3 then
    -- args.server names the process that runs this script. See recovery/review.py.
    if (server ~= args.server or format ~= Tenant.FORMAT) and not args.reviewing then
      refuse('REVIEW', 'The tenant has not been reviewed since Redis restarted or failed over.')
    end
    local seq, tag, written, log_bytes, log_credit, log_due, ids_credit, ids_due, ids_spilled =
      cmsgpack.unpack(head or '')
    Tenant.record = setmetatable({
      format = format, server = server, epoch = epoch, stale = stale or 0, revoked = revoked or 0,
      unfinished = unfinished, events = events or '', allowance = allowance,
      seq = seq, tag = tag, written = written, log_bytes = log_bytes, log_credit = log_credit, log_due = log_due,
      ids_credit = ids_credit, ids_due = ids_due, ids_spilled = ids_spilled,
    }, {__index = read_rest})
  end
end

function Tenant.number(field)
  return tonumber(Tenant.record[field]) or 0
end

function Tenant.save(fields)
  local flat = {}
  for field, value in pairs(fields) do
    Tenant.record[field] = value
    flat[#flat + 1] = field
    flat[#flat + 1] = type(value) == 'number' and string.format('%d', value) or value -- quicker than Redis does it
  end
  call('HSET', Tenant.KEY, unpack(flat))
end

function Tenant.save_head()
  local r = Tenant.record
  call('HSET', Tenant.KEY, 'events', r.events, 'head', cmsgpack.pack(
    r.seq, r.tag, r.written, r.log_bytes, r.log_credit, r.log_due, r.ids_credit, r.ids_due, r.ids_spilled))
end

function Tenant.next_tag()
  return string.sub(redis.sha1hex(Tenant.record.tag .. clock[1] .. '.' .. clock[2]), 1, 8)
end

function Tenant.drop()
  for _, attachment in ipairs(call('HKEYS', key('attachments'))) do
    call('UNLINK', key('attachment-users', attachment))
  end
  call('UNLINK', Tenant.KEY, Tenant.USERS, Tenant.GROUPS, Tenant.GRANTS, key('log'), key('access-log'),
    key('message-ids'), key('changes'), key('attachments'), key('online-users'), key('versions'), key('revoking'),
    key('attachment-sockets'), key('settling'), key('log', 'rewritten'))
end

function Tenant.create()
  if Tenant.record then return end
  if (tonumber(call('GET', key('erasing'))) or 0) > now then refuse('TRYAGAIN', 'The tenant is being erased.') end
  Tenant.drop()
  local epoch = string.sub(redis.sha1hex(clock[1] .. '.' .. clock[2] .. hash_tag), 1, 8)
  Tenant.record = {
    seq = 0, tag = epoch, written = 0, log_bytes = 0, log_credit = 0, log_due = 0,
    ids_credit = 0, ids_due = 0, ids_spilled = 0, events = '',
  }
  Tenant.save({format = Tenant.FORMAT, server = args.server, epoch = epoch, born = now, change = '', removal = ''})
  Tenant.save_head()
  include('tenants/revocations').note_newest()
  local kept = call('XREVRANGE', key('events'), '+', '-', 'COUNT', 1)[1] -- see withdrawal/index.lua
  if kept then Tenant.save({unindexed_event = string.match(kept[1], '%d+$')}) end
  -- No id is empty, so these keep the keys in existence without naming anyone.
  call('HSET', Tenant.USERS, '', '')
  call('HSET', Tenant.GROUPS, '', '')
  call('ZADD', Tenant.GRANTS, 0, '')
end

-- Returns how many nodes heard it.
function Tenant.emit(kind, ...)
  return call('SPUBLISH', key('private'), cmsgpack.pack({kind, Tenant.record.epoch, ...}))
end

function Tenant.is_stale()
  return Tenant.number('stale') > 0
end

Tenant.STALE = 'Redis may have lost a removal of access in this tenant, so its teams are closed. '
  .. 'Run `gateway acl sync`, or `gateway acl trust` to accept access as it is.'

function Tenant.refuse_if_stale()
  if Tenant.record and Tenant.is_stale() then refuse('STALE', Tenant.STALE) end
end

return Tenant
