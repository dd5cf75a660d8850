-- Forgets the consumer group args.group.
local Consumers = include('events/consumers')

Consumers.delete(args.group)
return reply(true)
