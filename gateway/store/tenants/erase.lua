-- One step of erasing a tenant. Until the last, nothing can create the tenant again.
-- args.mark  the score of the tenant's revocation. Each step raises it, so a step that arrives late finds another,
--            and does nothing. `Once` cannot serve here, because its memory is among the keys to delete.
-- args.keys  more of the tenant's keys to delete
-- args.last  the server that has been swept. If that is this one, the erasing ends.
-- Returns `_Erasing`.
local History = include('access/history')
local Revocations = include('tenants/revocations')
local Tenant = include('tenant')

local ERASING, CALLS = key('erasing'), key('last-call', '')

-- An attempt that was stuck in the network may still arrive, and must find that its call has run.
local function remembers_retry(name)
  return string.sub(name, 1, #CALLS) == CALLS and call('TYPE', name).ok == 'string'
    and select(3, cmsgpack.unpack(call('GET', name)))
end

local is_next = args.mark == Revocations.mark_of_erasing()
if is_next then
  Revocations.erase_tenant()
  if Tenant.record then
    History.emit_change('kick', true)
    Tenant.drop()
  end
  call('UNLINK', key('sync'))
  for _, name in ipairs(args.keys) do
    if name ~= key('revoked') and not remembers_retry(name) then call('UNLINK', name) end
  end
  if args.last == args.server then call('UNLINK', ERASING) else call('SET', ERASING, now + 30000) end
end
return reply({is_next, Revocations.mark_of_erasing(), exists(ERASING)})
