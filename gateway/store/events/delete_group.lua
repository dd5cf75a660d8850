-- Forgets the consumer group args.group.
local Consumers = include('events/consumers')

return include('once').run(function()
  Consumers.delete(args.group)
  return true
end)
