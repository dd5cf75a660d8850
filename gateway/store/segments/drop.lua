-- Deletes args.flag or args.experiment for everyone. An experiment's buckets are emptied from the code args.from on,
-- as far as the budget goes. Returns the code to go on from, or 0.
local Buckets = include('segments/buckets')
local Budget = include('budget')
local Epochs = include('epochs')
local Flags = include('segments/flags')
local Once = include('once')
local Tenant = include('tenant')

local function drop_experiment()
  local experiment = Buckets.load_experiment(args.experiment)
  for code = args.from, #experiment.buckets do
    if Budget.is_spent() then return code end
    Buckets.empty(experiment, code)
  end
  -- Someone may have been assigned to an emptied bucket since the last call.
  for code = 1, #experiment.buckets do Buckets.empty(experiment, code) end
  for _, name in ipairs(Buckets.planes_of(experiment)) do call('UNLINK', name) end
  call('HDEL', Epochs.key('experiments'), experiment.name)
end

return Once.run(function()
  if not Tenant.record then return 0 end
  local rest
  if args.flag then Flags.drop(args.flag) else rest = drop_experiment() end
  include('access/deltas').announce_segments()
  return rest or 0
end)
