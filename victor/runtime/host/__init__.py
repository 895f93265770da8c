"""Every touch of the private parts of LangGraph and LangChain is in this package."""
