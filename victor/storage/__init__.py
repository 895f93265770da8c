"""The embedded SQLite store. Only `checkpointer` imports LangGraph."""
