"""What the cluster needs of DBOS beyond its public interface."""

import base64
import pickle
from contextlib import suppress
from typing import NoReturn

from dbos import DBOSPortableJSONSerializer, WorkflowStatusString

from victor.compat.check import private, unsupported
from victor.errors import StoreError

_STATUSES = {"ENQUEUED", "PENDING"}


def require_known_statuses() -> None:
    """The cluster's SQL tells by these whether a run is queued or held."""
    if not {status.value for status in WorkflowStatusString} >= _STATUSES:
        raise unsupported("dbos", "its workflows have other statuses")


def forbid_pickles() -> None:
    """DBOS unpickles any row that calls itself a pickle, whichever serializer it was given.

    Raises:
        ConfigurationError: The installed DBOS would still do so.
    """
    default = private("dbos", "dbos._serialization:DBOSDefaultSerializer")
    read = private("dbos", "dbos._serialization:deserialize_args", "serialization", "serializer")
    default.deserialize = _refuse_pickle
    harmless = base64.b64encode(pickle.dumps({"args": (), "kwargs": {}})).decode()
    with suppress(StoreError):
        read(harmless, serialization=default.name(), serializer=DBOSPortableJSONSerializer())
        raise unsupported("dbos", "it cannot be kept from unpickling what it finds in the queue")


def _refuse_pickle(serialized_data: str) -> NoReturn:
    raise StoreError("A queued unit holds a pickle. Workers run no code from the database.")
