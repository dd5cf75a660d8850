-- Renews the lease of the witness args.node, or with args.left ends it.
-- args.sent     when, by the node's own clock
-- args.checked  it has compared all that it knows with this server's data
-- args.peers    if it knew every tenant of the previous server: the other nodes that may have confirmed removals there
-- args.prompt   this server started while its lease on the previous one still held
-- args.looked   the time of its last renewal whose reply it got
-- Returns `Renewal`.
local Witnesses = include('recovery/witnesses')

local entries, server = Witnesses.load()
local old = entries[args.node]
local since = old and Witnesses.holds(old, Witnesses.ACTIVE_MS) and old.since or now
-- The entry of a node that has left stays as its report, since data that holds it holds all that the node confirmed.
Witnesses.save(args.node, {
  server = args.server, renewed = now, since = since, looked = args.looked or now,
  sent = args.sent, checked = args.checked, peers = args.peers, prompt = args.prompt, left = args.left,
})
if args.left then call('PUBLISH', prefix .. 'witness:' .. args.server, cmsgpack.pack({'left', args.node})) end

-- A node may confirm removals only once all the others know that it is active. Otherwise one of them could vouch for
-- the next server without waiting for this node's report.
local peers, known_to_all = {}, true
entries[args.node] = nil
for name, entry in pairs(entries) do
  if Witnesses.holds(entry, Witnesses.LEASE_MS) then
    known_to_all = known_to_all and entry.looked > since
    if Witnesses.holds(entry, Witnesses.ACTIVE_MS) then peers[#peers + 1] = name end
  elseif math.max(entry.renewed, server.since) <= now - Witnesses.LEASE_MS then
    Witnesses.save(name, nil) -- not at a server's start, when it tells its node how much the data holds
  end
end
return reply({now, old and old.sent or 0, old and old.checked or false, known_to_all, peers})
