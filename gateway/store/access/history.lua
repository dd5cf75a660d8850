-- Every change of access leaves a stamp, by which a node can tell later whether Redis still has that change.
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')
local History = {}

local CHANGES, STAMPS_KEPT = key('changes'), 100000

-- The tenant as it is now, as `Seen` in recovery/states.py.
function History.state()
  local state, record = {at = now}, Tenant.record
  state.revocation, state.revoked = Revocations.latest()
  if not record then return state end
  state.epoch, state.tag, state.change, state.removal = record.epoch, record.tag, record.change, record.removal
  state.missing = record.missing
  for _, field in ipairs({'seq', 'removals', 'confirmed', 'reset', 'reset_seq', 'stale'}) do
    state[field] = Tenant.number(field)
  end
  return state
end

-- Sends the state to every node, with or without sockets of the tenant. Returns how many heard it.
-- A write calls it when no node is attached to hear the write itself. Every removal is followed by it.
function History.tell_witnesses(reply_to, number, attachments)
  local notice = {'state', string.sub(hash_tag, 2, -2), History.state(), reply_to, number, attachments}
  return call('PUBLISH', prefix .. 'witness:' .. args.server, cmsgpack.pack(notice))
end

function History.emit_change(kind, removal, ...)
  local previous, stamp = Tenant.record.change, call('XADD', CHANGES, 'MAXLEN', '~', STAMPS_KEPT, '*', '', '')
  local removals = removal and Tenant.number('removals') + 1 or nil
  Tenant.save({change = stamp, removal = removal and stamp or nil, removals = removals})
  if Tenant.emit(kind, previous, stamp, removal, ...) == 0 and not removal then History.tell_witnesses() end
end

function History.time_of(stamp)
  return tonumber(string.match(stamp, '^%d+'))
end

function History.is_lost(stamp)
  if stamp == '' or stamp == Tenant.record.change or call('XRANGE', CHANGES, stamp, stamp)[1] then return false end
  local trimmed = call('XLEN', CHANGES) >= STAMPS_KEPT and not call('XRANGE', CHANGES, '-', stamp, 'COUNT', 1)[1]
  return not trimmed
end

return History
