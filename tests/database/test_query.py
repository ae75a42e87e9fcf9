"""What `query` lets through, and how it reads the address of a server."""

import pytest
from sqlalchemy import event

from ggufcheck.store import engines


@pytest.mark.parametrize(
    ("pragma", "status"),
    [("index_list(models)", 0), ("foreign_key_list(checks)", 0), ("page_count", 0), ("journal_mode=off", 2)],
)
def test_a_pragma_may_only_read(write, run, db, pragma, status):
    run(write(), "-r", "b9222")
    assert run("query", f"PRAGMA {pragma}").exit_code == status


@pytest.mark.parametrize(
    ("address", "settings"),
    [
        ("postgresql://h1:5432,h2:5433/db", {"host": "h1,h2", "port": "5432,5433"}),
        ("postgresql://%2Fvar%2Frun%2Fpostgresql/db", {"host": "/var/run/postgresql"}),
        ("postgresql+psycopg://me:a/b%40c@h/db", {"user": "me", "password": "a/b@c", "dbname": "db"}),
    ],
)
def test_an_address_is_read_as_libpq_does(address, settings):
    engine = engines._engine(address)

    @event.listens_for(engine, "do_connect")
    def stop_before_connecting(_dialect, _record, _arguments, parameters):
        raise LookupError(parameters)

    with pytest.raises(LookupError) as stopped:
        engine.connect()
    assert settings.items() <= stopped.value.args[0].items()
