"""A call that ran, and returned what the store cannot keep. The call is done; its result is not."""

from typing import NoReturn

from victor.errors import DataError
from victor.journal.encoding import Unstorable
from victor.journal.plain import as_data


def storable(result: object) -> object:
    """`result` as plain data, or the reason why not. An error would get the call repeated."""
    try:
        return as_data(result)
    except DataError as error:
        return Unstorable(f"it ran, but its result was not kept. {error}")


class Missing:
    """What such a step returns. Code that ignores it goes on, and any use of it raises."""

    def __init__(self, step: str, reason: str) -> None:
        self._message = f"The step {step!r} is done: {reason}"

    def refuse(self, *_: object) -> NoReturn:
        raise DataError(self._message)

    __getattr__ = __getitem__ = __iter__ = __len__ = __contains__ = __call__ = refuse
    __bool__ = __int__ = __float__ = __str__ = __repr__ = __format__ = __array__ = refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = refuse
