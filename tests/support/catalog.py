"""A database's schema, in a form that can be compared."""

# Alembic's own comparison overlooks checks and index predicates, so Postgres is asked instead.
CATALOG = """
    WITH ours AS (
        SELECT * FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relname NOT LIKE 'alembic_version%'
    )
    SELECT concat_ws(' ', relname, relkind, relpersistence, reloptions) FROM ours
    UNION ALL
    SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull,
                     attidentity, attgenerated, attcollation, pg_get_expr(adbin, adrelid))
    FROM ours JOIN pg_attribute ON attrelid = ours.oid
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(pg_constraint.oid))
    FROM ours JOIN pg_constraint ON conrelid = ours.oid
    UNION ALL
    SELECT pg_get_indexdef(oid) FROM ours WHERE relkind = 'i'
"""


def catalog(database):
    return {line for (line,) in database.sql(CATALOG)}
