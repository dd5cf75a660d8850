-- Every script begins with base.lua, so the other files can read its top-level locals.
local BASE = "gateway/store/base.lua"
local shared = {}
for line in io.lines(BASE) do
  local names = line:match("^local function ([%w_]+)") or line:match("^local ([%w_, ]+)") or ""
  for name in names:gmatch("[%w_]+") do shared[name] = {other_fields = true, read_only = name ~= "args"} end
end

stds.redis = {read_globals = {"ARGV", "KEYS", "bit", "cjson", "cmsgpack", "redis", "struct"}}
stds.base = {read_globals = shared}
std = "lua51+redis+base"
files[BASE] = {std = "lua51+redis", unused = false}
