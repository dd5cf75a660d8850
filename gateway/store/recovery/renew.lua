-- Renews the lease of the witness args.node, or with args.leaving ends it.
-- args.checked  it has compared all that it knows with this server's data
-- args.peers    if it knew every tenant of the previous server: the other nodes that may have confirmed removals there
-- args.prompt   this server started while its lease on the previous one still held
-- args.looked   the time of its last renewal whose reply it got
-- Returns `Renewal`.
local Witnesses = include('recovery/witnesses')

local entries = Witnesses.load()
local old = entries[args.node]
if args.leaving then
  Witnesses.save(args.node, nil)
  call('PUBLISH', prefix .. 'witness:' .. args.server, cmsgpack.pack({'left', args.node}))
  return reply(true)
end

local since = old and old.renewed > now - Witnesses.ACTIVE_MS and old.since or now
Witnesses.save(args.node, {
  server = args.server, renewed = now, since = since, looked = args.looked or now,
  checked = args.checked, peers = args.peers, prompt = args.prompt,
})

-- A node may confirm removals only once all the others know that it is active. Otherwise one of them could vouch for
-- the next server without waiting for this node's report.
local peers, known_to_all = {}, true
for name, entry in pairs(entries) do
  if name ~= args.node and entry.renewed <= now - Witnesses.LEASE_MS then
    Witnesses.save(name, nil)
  elseif name ~= args.node then
    known_to_all = known_to_all and entry.looked > since
    if entry.renewed > now - Witnesses.ACTIVE_MS then peers[#peers + 1] = name end
  end
end
return reply({now, old and old.renewed or 0, old and old.checked or false, known_to_all, peers})
