-- The ids at args.indexes, without those of erased users.
return reply(include('access/graph').ids_at(args.indexes))
