-- Deletes args.flag or args.experiment for everyone.
local Buckets = include('segments/buckets')
local Epochs = include('epochs')
local Flags = include('segments/flags')
local Once = include('once')
local Tenant = include('tenant')

return Once.run(function()
  if not Tenant.record then return true end
  if args.flag then
    Flags.drop(args.flag)
    Tenant.emit('segment', args.flag, {})
  else
    local experiment = Buckets.load_experiment(args.experiment)
    for _, name in ipairs(Buckets.planes_of(experiment)) do call('UNLINK', name) end
    call('HDEL', Epochs.key('experiments'), experiment.name)
    Tenant.emit('segment', experiment.name, experiment.buckets)
  end
  return true
end)
