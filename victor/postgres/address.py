"""A Postgres URL, parsed once so that no library gets to repeat it in an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from victor.errors import ConfigurationError, StoreError
from victor.text import without

_SECRETS = ("password", "sslpassword", "oauth_client_secret")
_DEFAULTS = {
    "client_encoding": "utf8",
    "fallback_application_name": "victor",
    # Left alone, a connection to a server that has vanished hangs for many minutes.
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}


class Address:
    def __init__(self, url: str) -> None:
        given = _parse(url)
        self.settings = _DEFAULTS | given
        self.conninfo = make_conninfo("", **self.settings)
        self._secrets = [given.pop(key) for key in _SECRETS if key in given]
        self.name = _url_of(given)
        """A URL without secrets, which works as it is beside `PGPASSWORD` or `~/.pgpass`."""

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Report a failure of the database as a `StoreError`."""
        try:
            yield
        except psycopg.Error as error:
            raise StoreError(f"The store {self.name} failed: {self.reason(error)}") from None

    def reason(self, error: Exception) -> str:
        return without(str(error).strip().partition("\n")[0], self._secrets)


def _parse(url: str) -> dict[str, str]:
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, ValueError):
        given = {}
    # An unescaped "@" or "/" moves the rest of a password into one of these.
    place = "".join(given.get(key, "") for key in ("host", "port", "dbname"))
    if not given.get("dbname") or "@" in place:
        raise ConfigurationError(
            "The Postgres URL must read postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only "
            "libpq's options after a '?'. In a password, write @ as %40, / as %2F and % as %25."
        )
    return given


def _url_of(settings: dict[str, str]) -> str:
    rest, place = dict(settings), ""
    if "user" in rest:
        place = f"{quote(rest.pop('user'), safe='')}@"
    if "host" in rest and not set(rest["host"]) & set("/,:"):
        place += rest.pop("host") + (f":{rest.pop('port')}" if "port" in rest else "")
    url = f"postgresql://{place}/{quote(rest.pop('dbname'), safe='')}"
    return f"{url}?{urlencode(rest, safe='/', quote_via=quote)}" if rest else url
