-- Opens every script with constants and plain helpers. `include('topic/name')` gives a module's table.
-- KEYS[1]  "<prefix>{<hash tag>}". It never exists, so Redis Cluster refuses the script while its slot is
--          being moved, instead of showing it half of the keys.
-- ARGV[1]  the script's arguments, as a JSON object
local call = redis.call
local prefix, hash_tag = string.match(KEYS[1], '^([^{]*)(.*)')
local args = cjson.decode(ARGV[1])
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local reply = cmsgpack.pack

local function key(kind, name)
  if name then return prefix .. kind .. ':' .. hash_tag .. ':' .. name end
  return prefix .. kind .. ':' .. hash_tag
end

local function refuse(code, text)
  error(redis.error_reply(code .. ' ' .. text))
end

local function exists(name)
  return call('EXISTS', name) == 1
end

-- Runs a command on any number of values, which `unpack` alone cannot. Returns the array replies, joined.
local function call_sliced(command, name, values)
  local replies, slice = {}, 3000 -- a multiple of every command's group of arguments
  for first = 1, #values, slice do
    local answer = call(command, name, unpack(values, first, math.min(first + slice - 1, #values)))
    if type(answer) == 'table' then
      for _, item in ipairs(answer) do replies[#replies + 1] = item end
    end
  end
  return replies
end

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

local function list_of(set)
  local list = {}
  for item in pairs(set) do list[#list + 1] = item end
  return list
end

-- A module runs on its first use in each call, so what a frequent script seldom needs is included where it is used.
-- script.py defines `run_module`.
local modules, run_module = {}

local function include(name)
  modules[name] = modules[name] or run_module(name)
  return modules[name]
end
