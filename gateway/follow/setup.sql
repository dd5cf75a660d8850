-- The outbox of Bitmap Gateway, for PostgreSQL 13 or later. It is safe to run again, and must be after an upgrade.
DO $$ BEGIN
  IF current_setting('server_encoding') <> 'UTF8' THEN
    RAISE 'The database has the encoding %, but ids and messages need UTF8. Dump it, and restore it into one that has.',
      current_setting('server_encoding');
  END IF;
END $$;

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

-- Even with IF NOT EXISTS, these would lock the table: publishers would wait behind any that has a transaction open.
DO $$ BEGIN
  IF to_regclass('gateway.set_aside') IS NULL THEN
    CREATE INDEX IF NOT EXISTS outbox_transaction ON gateway.outbox (transaction_id);
    CREATE INDEX IF NOT EXISTS outbox_set_aside ON gateway.outbox (id) WHERE cause IS NOT NULL;
    CREATE VIEW gateway.set_aside AS
      SELECT id, tenant, kind, body, queued_at, cause FROM gateway.outbox WHERE cause IS NOT NULL;
  END IF;
  -- Autovacuum would lock publishers out while it gives empty pages back.
  IF NOT EXISTS (
    SELECT FROM pg_class WHERE oid = 'gateway.outbox'::regclass AND 'vacuum_truncate=false' = ANY(reloptions)
  ) THEN
    ALTER TABLE gateway.outbox SET (vacuum_truncate = false, toast.vacuum_truncate = false);
  END IF;
END $$;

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
    AND octet_length(spelled) BETWEEN 1 AND {{max_id_bytes}} AND spelled !~ '[\x01-\x1f\x7f-\x9f]' THEN
    RETURN true;
  END IF;
  RETURN gateway.refuse(format('%s has the id %s. An id is an integer, or 1 to {{max_id_bytes}} bytes of text '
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

CREATE OR REPLACE FUNCTION gateway.check_segments(segments jsonb, what text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  segment text COLLATE "C";
  parts text[];
BEGIN
  IF jsonb_typeof(segments) <> 'array' THEN
    RETURN gateway.refuse(format('%s must be a list of segments.', what));
  END IF;
  FOR i IN 0 .. jsonb_array_length(segments) - 1 LOOP
    segment := segments ->> i;
    parts := string_to_array(substr(segment, strpos(segment, ':') + 1), ',');
    CONTINUE WHEN CASE
      WHEN segment LIKE 'flag:%' THEN gateway.check_id(to_jsonb(substr(segment, 6)), what)
      WHEN segment LIKE 'bucket:%=%' THEN gateway.check_id(to_jsonb(split_part(substr(segment, 8), '=', 1)), what)
        AND gateway.check_id(to_jsonb(substr(segment, strpos(segment, '=') + 1)), what)
      WHEN segment ~ '^active:[0-9]{1,9}d$' THEN rtrim(parts[1], 'd')::integer BETWEEN 1 AND {{days_kept}}
      WHEN segment ~ '^near:{{circle}}$' THEN abs(parts[1]::float8) <= 180
        AND abs(parts[2]::float8) <= {{max_latitude}} AND parts[3] ~ '[1-9]'
    END;
    RETURN gateway.refuse(format('The segment %s is malformed or out of range. The forms are {{segment_forms}}.',
      left((segments -> i)::text, 60)));
  END LOOP;
  RETURN true;
END $$;

-- Only a copy is parsed, so the text stays as it was written. In the copy, what jsonb would refuse or misread is
-- replaced: the character 0, and numbers that are very long or have an exponent. Those become 0.5, which is no id.
CREATE OR REPLACE FUNCTION gateway.parse(body text, shape text, most integer, what text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  copied text COLLATE "C" := replace(body, E'\\u0000', E'\\u0001');
  parsed jsonb;
BEGIN
  IF octet_length(body) > most THEN
    PERFORM gateway.refuse(format('%s is %s bytes; the limit is %s. Split it up.', what, octet_length(body), most));
  END IF;
  IF copied ~ '{{exponent}}' OR octet_length(copied) > 16000 AND copied ~ '[0-9]{255}' THEN
    -- Each string, and each such number, is marked with the character 1, which valid JSON cannot hold.
    copied := regexp_replace(copied::json::text,
      '("(?:[^"\\]|\\.)*")|-?[0-9]+[.eE][-+.eE0-9]+|-?[0-9]{255}[0-9][0-9]+', E'\\1\x01', 'g');
    copied := replace(replace(copied, E'"\x01', '"'), E'\x01', '0.5');
  END IF;
  parsed := copied::jsonb;
  IF jsonb_typeof(parsed) IS DISTINCT FROM shape THEN
    PERFORM gateway.refuse(format('%s must be a JSON %s, not %s.', what, shape, left(coalesce(body, 'NULL'), 60)));
  END IF;
  RETURN parsed;
END $$;

CREATE OR REPLACE FUNCTION gateway.enqueue(tenant text, kind text, body text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF gateway.check_id(to_jsonb(tenant), 'The tenant') AND tenant COLLATE "C" ~ '[{}]' THEN
    PERFORM gateway.refuse(format('The tenant id %s holds a brace, which Redis Cluster reserves.', to_jsonb(tenant)));
  END IF;
  INSERT INTO gateway.outbox (tenant, kind, body) VALUES (tenant, kind, body);
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION gateway.check_message(fields jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  field text;
  ok boolean := gateway.check_fields(fields, '{{message_fields}}', 'The message');
BEGIN
  IF fields -> 'data' IS NULL THEN
    PERFORM gateway.refuse('The message has no "data".');
  ELSIF fields @? 'strict $.data.**{{{max_nesting}}} ? (@.type() == "array" || @.type() == "object")' THEN
    PERFORM gateway.refuse('The message nests too deep; the limit is {{max_nesting}}.');
  END IF;
  fields := jsonb_strip_nulls(fields - 'data');
  IF fields -> 'teams' IS NULL AND fields -> 'users' IS NULL AND fields -> 'all' IS DISTINCT FROM 'true' THEN
    PERFORM gateway.refuse('The message has no target. Give "teams", "users" or "all": true.');
  END IF;
  FOREACH field IN ARRAY '{{message_fields}}'::text[] LOOP
    CONTINUE WHEN fields -> field IS NULL;
    ok := CASE
      WHEN field = 'teams' THEN gateway.check_ids(fields -> field, '"teams"', {{max_teams}})
      WHEN field IN ('users', 'exclude') THEN gateway.check_ids(fields -> field, '"' || field || '"', {{max_users}})
      WHEN field IN ('only', 'unless') THEN gateway.check_segments(fields -> field, '"' || field || '"')
      WHEN field NOT IN ('all', 'durable', 'notify_offline') THEN gateway.check_id(fields -> field, '"' || field || '"')
      WHEN jsonb_typeof(fields -> field) <> 'boolean' THEN gateway.refuse(format('"%s" must be true or false.', field))
    END;
  END LOOP;
  IF coalesce(jsonb_array_length(fields -> 'only'), 0) + coalesce(jsonb_array_length(fields -> 'unless'), 0)
    > {{max_segments}} THEN
    PERFORM gateway.refuse('The message names too many segments; the limit is {{max_segments}}.');
  END IF;
  RETURN true;
END $$;

-- PL/pgSQL prepares each expression anew in every transaction. So the usual message, for teams or users whose ids are
-- short texts in ASCII, is recognised in two. All others go through the checks, which take about 20 microseconds more.
CREATE OR REPLACE FUNCTION gateway.publish(tenant text, message text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  fields jsonb := CASE
    WHEN octet_length(message) <= least(16000, {{max_message_bytes}}) AND message COLLATE "C" !~ '\\u0000|{{exponent}}'
    THEN message::jsonb
  END;
BEGIN
  IF fields @@ 'exists($.data) && (exists($.teams) || exists($.users)) && !($.type() != "object"
      || $.teams.type() != "array" || $.teams[*].type() != "string" || $.id.type() != "string"
      || $.users.type() != "array" || $.users[*].type() != "string")'
    AND NOT fields @? 'strict $.**{{{max_nesting}}}' AND fields - '{data,teams,users,id}'::text[] = '{}'
    AND octet_length((fields - 'data')::text || tenant) <= {{usual_bytes}}
    AND (fields - 'data')::text COLLATE "C" !~ '[^ -~]|\\|""' AND tenant COLLATE "C" ~ '^[ -z]+$' THEN
    INSERT INTO gateway.outbox (tenant, kind, body) VALUES (tenant, 'publish', message);
  ELSIF gateway.check_message(gateway.parse(message, 'object', {{max_message_bytes}}, 'The message')) THEN
    PERFORM gateway.enqueue(tenant, 'publish', message);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION gateway.check_change(change jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  known text[] := CASE change ->> 'op' {{fields_of_op}} END;
  field text;
  value jsonb;
  ok boolean;
BEGIN
  IF known IS NULL THEN
    PERFORM gateway.refuse(format('The change %s needs an "op": one of {{op_names}}.', left(change::text, 60)));
  END IF;
  ok := gateway.check_fields(change, known, 'The change');
  FOREACH field IN ARRAY known[2:] LOOP
    value := change -> field;
    ok := CASE
      WHEN value IS NULL THEN
        field IN ('write', 'version') OR gateway.refuse(format('%s needs "%s".', change -> 'op', field))
      WHEN field IN ('user', 'group', 'team') THEN gateway.check_id(value, '"' || field || '"')
      WHEN field = 'version' THEN value = 'null' OR value::text ~ '^[0-9]+$' AND value <= '9223372036854775807'
        OR gateway.refuse('"version" must be a whole number from 0 to 9223372036854775807.')
      WHEN field <> 'write' THEN gateway.check_ids(value, '"' || field || '"', NULL)
      WHEN jsonb_typeof(value) = 'boolean' THEN true
      WHEN change ->> 'op' <> 'set_teams' THEN gateway.refuse('"write" must be true or false.')
      ELSE gateway.check_ids(value, '"write"', NULL)
    END;
  END LOOP;
  -- Each query is behind an IF of its own, since it costs more than all of the above.
  IF jsonb_typeof(change -> 'write') = 'array' THEN
    PERFORM gateway.refuse('"write" names a team that is not in "teams".') WHERE EXISTS (
      SELECT jsonb_array_elements_text(change -> 'write') EXCEPT SELECT jsonb_array_elements_text(change -> 'teams'));
  ELSIF jsonb_array_length(change -> 'groups') > {{max_groups}} THEN
    PERFORM gateway.refuse(format('"groups" has %s ids; a user may be in {{max_groups}}.', count(DISTINCT id)))
    FROM jsonb_array_elements_text(change -> 'groups') id HAVING count(DISTINCT id) > {{max_groups}};
  END IF;
  RETURN true;
END $$;

CREATE OR REPLACE FUNCTION gateway.apply(tenant text, changes text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM gateway.check_change(change)
  FROM jsonb_array_elements(gateway.parse(changes, 'array', {{max_changes_bytes}}, 'The list of changes')) change;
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

CREATE OR REPLACE FUNCTION gateway.enqueue_item(tenant text, team text, key text, op text, more text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  ok boolean := gateway.check_id(to_jsonb(team), 'The team') AND gateway.check_id(to_jsonb(key), 'The item');
BEGIN
  RETURN gateway.enqueue(tenant, 'item', format('[%s,{"op":"%s","key":%s%s}]', to_json(team), op, to_json(key), more));
END $$;

CREATE OR REPLACE FUNCTION gateway.set_item(
  tenant text, team text, key text, data text, seconds float8 DEFAULT {{item_seconds}}, author text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  ok boolean := author IS NULL OR gateway.check_id(to_jsonb(author), 'The author');
BEGIN
  IF data::json IS NULL THEN
    ok := gateway.refuse('The data is NULL. For JSON''s null, give ''null''.');
  ELSIF octet_length(data) > {{max_item_bytes}} THEN
    ok := gateway.refuse(format('The data is %s bytes; the limit is {{max_item_bytes}}.', octet_length(data)));
  ELSIF gateway.parse('[' || data || ']', 'array', NULL, 'The data')
    @? 'strict $[0].**{{{max_nesting}}} ? (@.type() == "array" || @.type() == "object")' THEN
    ok := gateway.refuse('The data nests too deep; the limit is {{max_nesting}}.');
  ELSIF seconds IS NULL OR seconds NOT BETWEEN {{min_item_seconds}} AND {{max_item_seconds}} THEN
    ok := gateway.refuse('An item''s seconds must be a number from {{min_item_seconds}} to {{max_item_seconds}}.');
  END IF;
  ok := gateway.enqueue_item(tenant, team, key, 'set',
    format(',"seconds":%s,"author":%s,"data":%s', seconds, coalesce(to_json(author), 'null'), data));
END $$;

CREATE OR REPLACE FUNCTION gateway.set_item(
  tenant text, team text, key text, data json, seconds float8 DEFAULT {{item_seconds}}, author text DEFAULT NULL
) RETURNS void LANGUAGE sql AS 'SELECT gateway.set_item(tenant, team, key, data::text, seconds, author)';
CREATE OR REPLACE FUNCTION gateway.set_item(
  tenant text, team text, key text, data jsonb, seconds float8 DEFAULT {{item_seconds}}, author text DEFAULT NULL
) RETURNS void LANGUAGE sql AS 'SELECT gateway.set_item(tenant, team, key, data::text, seconds, author)';

CREATE OR REPLACE FUNCTION gateway.delete_item(tenant text, team text, key text) RETURNS void LANGUAGE sql
  AS $$ SELECT gateway.enqueue_item(tenant, team, key, 'delete', '') $$;

CREATE OR REPLACE FUNCTION gateway.retract(
  tenant text, id text, sender text DEFAULT NULL, announce boolean DEFAULT true, teams text[] DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  listed jsonb := coalesce(to_jsonb(teams), '[]');
  ok boolean := gateway.check_id(to_jsonb(id), 'The message') AND gateway.check_ids(listed, '"teams"', {{max_teams}})
    AND (sender IS NULL OR gateway.check_id(to_jsonb(sender), 'The sender'))
    AND (announce IS NOT NULL OR gateway.refuse('"announce" must be true or false.'));
BEGIN
  ok := gateway.enqueue(tenant, 'retract', jsonb_build_array(id, coalesce(sender, ''), announce, listed)::text);
END $$;

CREATE OR REPLACE FUNCTION gateway.disconnect(tenant text, user_id text) RETURNS void LANGUAGE sql
  AS $$ SELECT gateway.enqueue(tenant, 'disconnect', user_id) WHERE gateway.check_id(to_jsonb(user_id), 'user_id') $$;

CREATE OR REPLACE FUNCTION gateway.erase_user(tenant text, user_id text) RETURNS void LANGUAGE sql
  AS $$ SELECT gateway.enqueue(tenant, 'erase', user_id) WHERE gateway.check_id(to_jsonb(user_id), 'user_id') $$;

-- A follower refuses to run on an older setup than its own. This comes last, so that a setup cut short is one.
CREATE OR REPLACE FUNCTION gateway.setup_version() RETURNS integer LANGUAGE sql AS 'SELECT {{version}}';
