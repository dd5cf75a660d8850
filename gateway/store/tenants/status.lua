-- The tenant's counts and times, as `Status`.
local Log = include('messages/log')
local Tenant = include('tenant')

if not Tenant.record then return reply({stale = false}) end

local function moment(field)
  return Tenant.number(field) > 0 and Tenant.number(field) / 1000 or nil
end

local logged, keep = exists(Log.KEY), Log.retention()
return reply({
  users = call('HLEN', Tenant.USERS) - 1,
  groups = call('HLEN', Tenant.GROUPS) - 1,
  teams = Tenant.number('teams'),
  online = call('BITCOUNT', key('online-users')),
  published = Tenant.number('seq'),
  log_bytes = logged and Tenant.number('log_bytes') or 0,
  oldest_logged = logged and moment('oldest_at') or nil,
  keep_seconds = keep.ms / 1000,
  keep_messages = keep.messages,
  keep_bytes = keep.bytes,
  quota_sockets = tonumber(Tenant.record.most_sockets),
  quota_messages_per_second = (cmsgpack.unpack(Tenant.record.allowance or '')),
  last_sync = moment('synced'),
  last_reset = moment('reset'),
  stale = Tenant.is_stale(),
})
