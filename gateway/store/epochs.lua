-- Keys that hold user indexes carry the tenant's epoch, so that one left from an earlier epoch is never read.
local Tenant = include('tenant')
local Epochs = {}

function Epochs.key(kind, name)
  return key(kind, name and Tenant.record.epoch .. ':' .. name or Tenant.record.epoch)
end

return Epochs
