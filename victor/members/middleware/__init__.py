"""LangChain's `AgentMiddleware` around a model member. Only a member that has some imports this."""
