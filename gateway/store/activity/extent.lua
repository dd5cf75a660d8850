-- {today, how many user indexes the tenant has given out}.
local Days = include('activity/days')
local Tenant = include('tenant')

return reply({Days.today, Tenant.record and Tenant.number('users') or 0})
