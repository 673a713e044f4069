"""What another program, a hand edit or a later release might leave in a column."""

import json
import math
import sqlite3
from contextlib import closing, suppress

from hypothesis import note
from hypothesis import strategies as st

NUMBERS = st.sampled_from([0, -1, 0.5, 1e-300, 1e12, -1e12, 2**62, 1e308, math.inf, -math.inf])
TEXTS = st.text(max_size=5) | st.sampled_from(["", "a\0b", "running", "holder", "x" * 5_000])
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS | st.sampled_from([math.nan, 10**400, "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)
DEEP = st.sampled_from(["[" * 100_000, "[" * 900 + "]" * 900, '{"a":' * 900 + "1" + "}" * 900])
CELLS = st.one_of(st.none(), NUMBERS, TEXTS, st.binary(max_size=3), JSON.map(json.dumps), DEEP)


def with_one_part_changed(draw, data):
    """Most of the JSON stays right, so that the damage gets past the first checks."""
    if not (isinstance(data, dict | list) and data) or draw(st.integers(0, 9)) == 9:
        return draw(JSON)
    changed = data.copy()
    place = draw(st.sampled_from(list(data if isinstance(data, dict) else range(len(data)))))
    if draw(st.integers(0, 9)) == 9:
        del changed[place]
    else:
        changed[place] = with_one_part_changed(draw, data[place])
    return changed


def damaged(draw, value):
    if isinstance(value, str) and value.startswith(("{", "[")) and draw(st.booleans()):
        with suppress(ValueError, RecursionError):
            return json.dumps(with_one_part_changed(draw, json.loads(value)))
    return draw(CELLS)


def damage_row(draw, path, table, condition):
    """Change some columns of the row, apart from its primary key.

    Returns the name of each, with whether its text is no longer UTF-8.
    """
    changed = {}
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.row_factory = sqlite3.Row
        row = dict(db.execute(f"SELECT * FROM {table} WHERE {condition}").fetchone())
        types = dict(
            db.execute("SELECT name, type FROM pragma_table_info(?) WHERE NOT pk", [table])
        )
        columns = st.lists(st.sampled_from(list(types)), min_size=1, max_size=8, unique=True)
        for column in draw(columns):
            gets_a_number = types[column] != "TEXT" and draw(st.integers(0, 3)) < 3
            value = draw(NUMBERS) if gets_a_number else damaged(draw, row[column])
            is_bad_text = isinstance(value, bytes) and draw(st.booleans())
            new = "CAST(? AS TEXT) || x'ff'" if is_bad_text else "?"
            note(f"{table} WHERE {condition}: {column} = {new}, with {value!r:.200}")
            with suppress(sqlite3.IntegrityError):  # The table itself refuses it.
                db.execute(f"UPDATE {table} SET {column} = {new} WHERE {condition}", [value])
                changed[column] = is_bad_text
    return changed
