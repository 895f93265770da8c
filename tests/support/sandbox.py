"""A mark for the tests that need bubblewrap to work."""

from pathlib import Path

import pytest

from victor.tools.folder import Folder
from victor.tools.sandbox import Sandbox

_OBSTACLE = Sandbox(Folder.of({}, Path(__file__).parent), {}).obstacle()
needs_sandbox = pytest.mark.skipif(bool(_OBSTACLE), reason=f"No sandbox: {_OBSTACLE}.")
