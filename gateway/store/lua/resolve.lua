-- Finds the readers of args.teams, for as many of them as its budget allows. The team '' is everyone.
-- args.online  if true, only the tenant's online users;  args.holder  else, if given, only its users
-- Returns per team {listed indexes, first index of a chunk, the chunk of bitmap, first index, chunk, ...}.
--include holder
--include indexes
--include graph
local CHUNK = 16384
local SCRATCH = key('scratch')
local among = args.holder and require_holder()
if not args.holder then refuse_if_stale() end
if args.online then among = key('online-users') end

local function everyone()
  local users = number('users')
  call('SET', SCRATCH, string.rep('\255', math.floor(users / 8)) .. string.char(256 - 2 ^ (8 - users % 8)))
  return SCRATCH
end

local function resolve(team)
  local readers = key('teams', team)
  if team == '' and tenant then
    readers = among or everyone()
  elseif not is_granted(team) then
    return {{}}
  end
  if is_sparse(readers) then
    local listed = call('SMEMBERS', readers)
    return {among and where(listed, read_indexes(among, listed), 1) or listed}
  end
  if among then
    call('BITOP', 'AND', SCRATCH, readers, among)
    readers = SCRATCH
  end
  spend(10 + call('STRLEN', readers) / 500)
  local found, index = {{}}, call('BITPOS', readers, 1)
  while index >= 0 do
    local byte = math.floor(index / 8)
    found[#found + 1] = byte * 8
    found[#found + 1] = call('GETRANGE', readers, byte, byte + CHUNK - 1)
    index = call('BITPOS', readers, 1, byte + CHUNK)
  end
  return found
end

local resolved = {}
for i, team in ipairs(args.teams) do
  resolved[i] = resolve(team)
  if spent() then break end
end
call('DEL', SCRATCH)
return resolved
