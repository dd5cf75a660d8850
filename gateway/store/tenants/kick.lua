-- Closes a user's sockets everywhere and refuses their tokens. With args.erase it also forgets the user.
-- args.user, args.leeway, args.token_lifetime
-- Returns false if the user cannot be forgotten yet, because they are in a group or a team.
local Epochs = include('epochs')
local Graph = include('access/graph')
local History = include('access/history')
local Once = include('once')
local Revocations = include('tenants/revocations')
local Sync = include('access/sync_notes')
local Tenant = include('tenant')

return Once.run(function()
  Revocations.add(args.erase and 'erased' or 'disconnected', args.user)
  for _, kind in ipairs(args.erase and {'member', 'direct'} or {}) do Sync.note(kind, '', args.user) end
  if not Tenant.record then return true end
  History.emit_change('kick', true, args.user)
  if not args.erase then return true end

  local user = Graph.find_user(args.user)
  local is_direct = user and Graph.count_edges(Graph.READS, Graph.own_group(user.id)) > 0
  if user and (is_direct or #user.groups > 0) then return false end
  if user then
    call('HDEL', Tenant.USERS, user.id)
    call('HDEL', Graph.ids_key(user.index), user.index % Graph.IDS_PER_KEY)
    call('HSET', Epochs.key('unscrubbed'), user.index, '') -- work for scrub.lua
  end
  call('HDEL', key('versions'), 'member\n' .. args.user)
  return true
end, true)
