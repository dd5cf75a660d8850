-- Whether there is such a tenant.
return reply(include('tenant').record ~= nil)
