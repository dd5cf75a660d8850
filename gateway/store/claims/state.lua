-- Returns the tenant's `ClaimState`.
return reply(include('claims/claim').state())
