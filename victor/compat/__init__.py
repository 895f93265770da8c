"""Every use of a private part of another library, each behind a check at its first use."""
