-- The log's position, as {epoch, seq, tag}.
--include tenant
create_tenant()
return reply({tenant.epoch, number('seq'), tenant.tag})
