-- The id at each of args.indexes, or '' for an erased user.
--include graph
local ids = {}
for i, index in ipairs(args.indexes) do ids[i] = id_at(index) or '' end
return reply(ids)
