-- The recipients that args.job has left, as `Resolver.intersect` gives them.
local Missed = include('events/missed')
local Resolver = include('audiences/resolver')

return Resolver.intersect(Missed.recipients_key(args.job))
