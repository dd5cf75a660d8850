-- The tenant's record and its private channel. `Tenant.record` is nil until somebody names it in a write.
local Tenant = {}

local FORMAT = '2'
Tenant.KEY, Tenant.USERS, Tenant.GROUPS, Tenant.GRANTS = key('tenant'), key('users'), key('groups'), key('grants')

local function load_tenant()
  local fields, record = call('HGETALL', Tenant.KEY), {}
  for i = 1, #fields, 2 do record[fields[i]] = fields[i + 1] end
  if record.format and record.format ~= FORMAT and record.format ~= '1' then
    refuse('FORMAT', 'The tenant is stored in format ' .. record.format .. ', and this version knows only format '
      .. FORMAT .. '. Upgrade bitmap-gateway.')
  end
  -- These four only make sense together. If Redis has evicted one, the tenant counts as flushed.
  if call('EXISTS', Tenant.KEY, Tenant.USERS, Tenant.GROUPS, Tenant.GRANTS) < 4 then return end
  -- args.server names the process that runs this script. See recovery/review.py.
  if (record.server ~= args.server or record.format ~= FORMAT) and not args.reviewing then
    refuse('REVIEW', 'The tenant has not been reviewed since Redis restarted or failed over.')
  end
  Tenant.record = record
end

function Tenant.number(field)
  return tonumber(Tenant.record[field]) or 0
end

function Tenant.save(fields)
  local flat = {}
  for field, value in pairs(fields) do
    Tenant.record[field] = value
    flat[#flat + 1] = field
    flat[#flat + 1] = type(value) == 'number' and string.format('%d', value) or value -- quicker than Redis does it
  end
  call('HSET', Tenant.KEY, unpack(flat))
end

local function digest(text)
  return string.sub(redis.sha1hex(text), 1, 8)
end

function Tenant.next_tag()
  return digest(Tenant.record.tag .. clock[1] .. '.' .. clock[2])
end

function Tenant.drop()
  for _, attachment in ipairs(call('HKEYS', key('attachments'))) do
    call('UNLINK', key('attachment-users', attachment))
  end
  call('UNLINK', Tenant.KEY, Tenant.USERS, Tenant.GROUPS, Tenant.GRANTS, key('log'), key('access-log'),
    key('changes'), key('attachments'), key('online-users'), key('versions'), key('revoking'), key('settling'))
end

function Tenant.create()
  if Tenant.record then return end
  if (tonumber(call('GET', key('erasing'))) or 0) > now then refuse('TRYAGAIN', 'The tenant is being erased.') end
  Tenant.drop()
  Tenant.record = {}
  local epoch = digest(clock[1] .. '.' .. clock[2] .. hash_tag)
  Tenant.save({
    format = FORMAT, server = args.server, epoch = epoch, born = now, tag = epoch, change = '', removal = '',
  })
  -- No id is empty, so these keep the keys in existence without naming anyone.
  call('HSET', Tenant.USERS, '', '')
  call('HSET', Tenant.GROUPS, '', '')
  call('ZADD', Tenant.GRANTS, 0, '')
end

-- Returns how many nodes heard it.
function Tenant.emit(kind, ...)
  return call('SPUBLISH', key('private'), cmsgpack.pack({kind, Tenant.record.epoch, ...}))
end

function Tenant.is_stale()
  return Tenant.number('stale') > 0
end

Tenant.STALE = 'Redis may have lost a removal of access in this tenant, so its teams are closed. '
  .. 'Run `gateway acl sync`, or `gateway acl trust` to accept access as it is.'

function Tenant.refuse_if_stale()
  if Tenant.record and Tenant.is_stale() then refuse('STALE', Tenant.STALE) end
end

load_tenant()

return Tenant
