-- The nodes that witness one shard, in a hash under a tag that the shard owns. See routing/recovery/witness.py.
-- A node's field holds {server, renewed, since, looked, sent, checked, peers, prompt, left}; renew.lua explains them.
-- The field '' is about this server process: {server, since, awaited, intact}.
local Witnesses = {}

local KEY = key('witnesses')
Witnesses.LEASE_MS = args.lease_ms -- removals wait for a silent witness this long after its last renewal
Witnesses.ACTIVE_MS = args.active_ms -- and it confirms removals only this long after

-- Whether the node is still a witness, and has renewed within so many milliseconds.
function Witnesses.holds(entry, ms)
  return not entry.left and entry.renewed > now - ms
end

function Witnesses.save(name, entry)
  if entry then call('HSET', KEY, name, cmsgpack.pack(entry)) else call('HDEL', KEY, name) end
end

-- The nodes that were active when the loaded data was last written.
local function last_active(entries)
  local newest, names = 0, {}
  for _, entry in pairs(entries) do newest = math.max(newest, entry.renewed) end
  for name, entry in pairs(entries) do
    if entry.renewed > newest - Witnesses.ACTIVE_MS then names[#names + 1] = name end
  end
  return names
end

-- Returns the nodes' entries by name, and the server's.
function Witnesses.load()
  local fields, entries = call('HGETALL', KEY), {}
  for i = 1, #fields, 2 do entries[fields[i]] = cmsgpack.unpack(fields[i + 1]) end
  local server = entries['']
  entries[''] = nil
  if not server or server.server ~= args.server then
    server = {server = args.server, since = now, awaited = last_active(entries)}
    Witnesses.save('', server)
  end
  return entries, server
end

return Witnesses
