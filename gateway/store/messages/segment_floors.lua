-- For each of args.segments, the seq up to which the access log has forgotten changes of it.
return include('tenant').record and include('access/access_log').segment_floors(args.segments) or {}
