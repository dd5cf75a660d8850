-- What the shard's witnesses say about the data that this server process took over. Returns `Testimony`.
-- args.durable  there is other evidence, so the witnesses only need time to object
local Witnesses = include('recovery/witnesses')

local entries, server = Witnesses.load()
if server.intact then return reply('intact') end

local function have_reported(names)
  for _, name in ipairs(names) do
    local entry = entries[name]
    if not (entry and entry.checked and (entry.server == args.server or entry.left)) then return false end
  end
  return true
end

local complete, missing, checking = false, not have_reported(server.awaited), false
for _, entry in pairs(entries) do
  if entry.server == args.server and not entry.checked then
    checking = checking or Witnesses.holds(entry, Witnesses.ACTIVE_MS)
  elseif entry.server == args.server and entry.peers then
    if not have_reported(entry.peers) then
      missing = true
    elseif entry.prompt then
      server.intact = true
      Witnesses.save('', server)
      return reply('intact')
    else
      complete = true
    end
  end
end

-- Even if nobody is known to be missing, the data may be older than the nodes, and they need time to reconnect.
local patience = args.durable and not missing and Witnesses.ACTIVE_MS or Witnesses.LEASE_MS
if checking or now - server.since < patience then return reply('pending') end
return reply(complete and 'no objection' or 'incomplete')
