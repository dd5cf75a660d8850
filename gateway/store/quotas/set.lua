-- Replaces the tenant's quota with args.sockets and args.rate, of which either may be missing.
local Tenant = include('tenant')

return include('once').run(function()
  Tenant.create()
  if args.sockets then Tenant.save({most_sockets = args.sockets}) else call('HDEL', Tenant.KEY, 'most_sockets') end
  if not args.rate then
    call('HDEL', Tenant.KEY, 'allowance')
  elseif cmsgpack.unpack(Tenant.record.allowance or '') ~= args.rate then -- setting it again gives no new allowance
    Tenant.save({allowance = cmsgpack.pack(args.rate, math.max(args.rate, 1), now)})
  end
  return true
end)
