"""A mark for the tests that need bubblewrap to work. Their fixture is in the root conftest."""

import pytest

needs_sandbox = pytest.mark.usefixtures("working_sandbox")
