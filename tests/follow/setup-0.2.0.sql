-- The outbox of Bitmap Gateway, for PostgreSQL 13 or later. It is safe to run again, and must be after an upgrade.
CREATE SCHEMA IF NOT EXISTS gateway;

CREATE TABLE IF NOT EXISTS gateway.outbox (
  id bigint GENERATED ALWAYS AS IDENTITY,
  tenant text COLLATE "C" NOT NULL,
  kind text NOT NULL,
  body text NOT NULL,
  transaction_id xid8 NOT NULL DEFAULT pg_current_xact_id(),
  queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  changes_done integer[] NOT NULL DEFAULT '{}',
  cause text,
  PRIMARY KEY (tenant, id)
);
CREATE INDEX IF NOT EXISTS outbox_transaction ON gateway.outbox (transaction_id);
CREATE INDEX IF NOT EXISTS outbox_set_aside ON gateway.outbox (id) WHERE cause IS NOT NULL;

CREATE OR REPLACE VIEW gateway.set_aside AS
  SELECT id, tenant, kind, body, queued_at, cause FROM gateway.outbox WHERE cause IS NOT NULL;

-- The tenants whose access comes from the queries, also if these have no rows for them any more.
CREATE TABLE IF NOT EXISTS gateway.tenants (tenant text COLLATE "C" PRIMARY KEY);

CREATE TABLE IF NOT EXISTS gateway.leader (
  one_row boolean PRIMARY KEY DEFAULT true CHECK (one_row),
  follower text NOT NULL,
  lease_ends timestamptz NOT NULL
);

CREATE OR REPLACE FUNCTION gateway.refuse(cause text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RAISE invalid_parameter_value USING MESSAGE = cause;
END $$;

-- The checks return true or raise, so that they can be called as expressions, which is several times quicker.
CREATE OR REPLACE FUNCTION gateway.check_id(id jsonb, what text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  spelled text COLLATE "C" := id #>> '{}';
BEGIN
  IF (jsonb_typeof(id) = 'string' OR jsonb_typeof(id) = 'number' AND strpos(spelled, '.') = 0)
    AND octet_length(spelled) BETWEEN 1 AND 256 AND spelled !~ '[\x01-\x1f\x7f-\x9f]' THEN
    RETURN true;
  END IF;
  RETURN gateway.refuse(format('%s has the id %s. An id is an integer, or 1 to 256 bytes of text '
    'without control characters.', what, left(coalesce(id::text, 'NULL'), 60)));
END $$;

CREATE OR REPLACE FUNCTION gateway.check_ids(ids jsonb, what text, most integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  ok boolean;
BEGIN
  IF jsonb_typeof(ids) <> 'array' THEN
    RETURN gateway.refuse(format('%s must be a list, not %s.', what, left(ids::text, 60)));
  ELSIF jsonb_array_length(ids) > most THEN
    RETURN gateway.refuse(format('%s has %s ids; the limit is %s.', what, jsonb_array_length(ids), most));
  END IF;
  FOR i IN 0 .. jsonb_array_length(ids) - 1 LOOP
    ok := gateway.check_id(ids -> i, what);
  END LOOP;
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION gateway.check_fields(object jsonb, known text[], what text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
  IF object - known = '{}' THEN
    RETURN true;
  END IF;
  RETURN gateway.refuse(format('%s has the unknown field "%s". Its fields are %s.',
    what, (SELECT left(min(field), 60) FROM jsonb_object_keys(object - known) field), array_to_string(known, ', ')));
END $$;

-- Only a copy is parsed, so the text stays as it was written. jsonb cannot hold the character 0, which data may.
CREATE OR REPLACE FUNCTION gateway.parse(body text, shape text, most integer, what text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  parsed jsonb;
BEGIN
  IF octet_length(body) > most THEN
    PERFORM gateway.refuse(format('%s is %s bytes; the limit is %s. Split it up.', what, octet_length(body), most));
  END IF;
  parsed := replace(body, E'\\u0000', E'\\u0001')::jsonb;
  IF jsonb_typeof(parsed) IS DISTINCT FROM shape THEN
    PERFORM gateway.refuse(format('%s must be a JSON %s, not %s.', what, shape, left(coalesce(body, 'NULL'), 60)));
  END IF;
  RETURN parsed;
END $$;

CREATE OR REPLACE FUNCTION gateway.enqueue(tenant text, kind text, body text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF gateway.check_id(to_jsonb(tenant), 'The tenant') AND translate(tenant, '{}', '') <> tenant COLLATE "C" THEN
    PERFORM gateway.refuse(format('The tenant id %s holds a brace, which Redis Cluster reserves.', to_jsonb(tenant)));
  END IF;
  INSERT INTO gateway.outbox (tenant, kind, body) VALUES (tenant, kind, body);
  RETURN pg_notify('gateway_outbox', '') IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION gateway.publish(tenant text, message text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  fields jsonb := gateway.parse(message, 'object', 1048576, 'The message');
  field text;
  ok boolean;
BEGIN
  ok := gateway.check_fields(fields, '{data,teams,users,all,exclude,only,unless,id,tab,durable,notify_offline}', 'The message');
  IF fields -> 'data' IS NULL THEN
    PERFORM gateway.refuse('The message has no "data".');
  END IF;
  fields := jsonb_strip_nulls(fields - 'data');
  IF fields -> 'teams' IS NULL AND fields -> 'users' IS NULL AND fields -> 'all' IS DISTINCT FROM 'true' THEN
    PERFORM gateway.refuse('The message has no target. Give "teams", "users" or "all": true.');
  END IF;
  FOREACH field IN ARRAY '{data,teams,users,all,exclude,only,unless,id,tab,durable,notify_offline}'::text[] LOOP
    CONTINUE WHEN fields -> field IS NULL;
    ok := CASE
      WHEN field = 'teams' THEN gateway.check_ids(fields -> field, '"teams"', 1000)
      WHEN field IN ('users', 'exclude') THEN gateway.check_ids(fields -> field, '"' || field || '"', 10000)
      WHEN field IN ('id', 'tab') THEN gateway.check_id(fields -> field, '"' || field || '"')
      WHEN field IN ('only', 'unless') AND jsonb_typeof(fields -> field) <> 'array'
        THEN gateway.refuse(format('"%s" must be a list of segments.', field))
      WHEN field IN ('all', 'durable', 'notify_offline') AND jsonb_typeof(fields -> field) <> 'boolean'
        THEN gateway.refuse(format('"%s" must be true or false.', field))
    END;
  END LOOP;
  ok := gateway.enqueue(tenant, 'publish', message);
END $$;

CREATE OR REPLACE FUNCTION gateway.apply(tenant text, changes text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  ops constant jsonb := '{"join":{"group":"required","users":"required"},"leave":{"group":"required","users":"required"},"grant":{"group":"required","teams":"required","write":"optional"},"revoke":{"group":"required","teams":"required"},"add":{"team":"required","users":"required","write":"optional"},"remove":{"team":"required","users":"required"},"set_groups":{"user":"required","groups":"required","version":"optional"},"set_teams":{"group":"required","teams":"required","write":"optional","version":"optional"}}';
  change jsonb;
  op jsonb;
  field text;
  value jsonb;
BEGIN
  FOR change IN SELECT jsonb_array_elements(gateway.parse(changes, 'array', 16777216, 'The list of changes')) LOOP
    op := ops -> (change ->> 'op');
    IF op IS NULL THEN
      PERFORM gateway.refuse(format('The change %s needs an "op": one of join, leave, grant, revoke, add, remove, set_groups, set_teams.', left(change::text, 60)));
    END IF;
    PERFORM gateway.check_fields(change, ARRAY['op'] || ARRAY(SELECT jsonb_object_keys(op)), 'The change');
    FOR field IN SELECT jsonb_object_keys(op) LOOP
      value := change -> field;
      PERFORM CASE
        WHEN value IS NULL THEN
          CASE WHEN op ->> field = 'required' THEN gateway.refuse(format('%s needs "%s".', change -> 'op', field)) END
        WHEN field IN ('user', 'group', 'team') THEN gateway.check_id(value, '"' || field || '"')
        WHEN field = 'version' THEN CASE
          WHEN value <> 'null' AND (value::text !~ '^[0-9]+$' OR value > '9223372036854775807')
          THEN gateway.refuse('"version" must be a whole number from 0 to 9223372036854775807.') END
        WHEN field <> 'write' THEN gateway.check_ids(value, '"' || field || '"', NULL)
        WHEN jsonb_typeof(value) = 'boolean' THEN true
        WHEN change ->> 'op' <> 'set_teams' THEN gateway.refuse('"write" must be true or false.')
        WHEN gateway.check_ids(value, '"write"', NULL) AND EXISTS (
          SELECT jsonb_array_elements_text(value) EXCEPT SELECT jsonb_array_elements_text(change -> 'teams'))
        THEN gateway.refuse('"write" names a team that is not in "teams".')
      END;
    END LOOP;
  END LOOP;
  PERFORM gateway.enqueue(tenant, 'apply', changes);
END $$;

-- The default stands for an id that was not given, so that a NULL by mistake does not mean the whole tenant.
CREATE OR REPLACE FUNCTION gateway.refresh(
  tenant text, user_id text DEFAULT E'\n', group_id text DEFAULT E'\n', team_id text DEFAULT E'\n'
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  part jsonb := '{}';
BEGIN
  IF user_id <> E'\n' THEN
    PERFORM gateway.check_id(to_jsonb(user_id), 'user_id');
    part := part || jsonb_build_object('users', ARRAY[user_id]);
  END IF;
  IF group_id <> E'\n' THEN
    PERFORM gateway.check_id(to_jsonb(group_id), 'group_id');
    part := part || jsonb_build_object('groups', ARRAY[group_id]);
  END IF;
  IF team_id <> E'\n' THEN
    PERFORM gateway.check_id(to_jsonb(team_id), 'team_id');
    part := part || jsonb_build_object('teams', ARRAY[team_id]);
  END IF;
  IF part = '{}' AND num_nulls(user_id, group_id, team_id) > 0 THEN
    PERFORM gateway.refuse('The id to refresh is NULL. To refresh the whole tenant, give the tenant alone.');
  END IF;
  PERFORM gateway.enqueue(tenant, 'refresh', part::text);
END $$;

CREATE OR REPLACE FUNCTION gateway.publish(tenant text, message json) RETURNS void LANGUAGE sql
  AS 'SELECT gateway.publish(tenant, message::text)';
CREATE OR REPLACE FUNCTION gateway.publish(tenant text, message jsonb) RETURNS void LANGUAGE sql
  AS 'SELECT gateway.publish(tenant, message::text)';
CREATE OR REPLACE FUNCTION gateway.apply(tenant text, changes json) RETURNS void LANGUAGE sql
  AS 'SELECT gateway.apply(tenant, changes::text)';
CREATE OR REPLACE FUNCTION gateway.apply(tenant text, changes jsonb) RETURNS void LANGUAGE sql
  AS 'SELECT gateway.apply(tenant, changes::text)';
