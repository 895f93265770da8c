"""How LangChain reads the name of a model."""

from victor.compat.check import private


def split_model_name(model: str, provider: str | None) -> tuple[str, str]:
    """The model's own name and its provider's, exactly as `init_chat_model` would take them.

    Raises `ValueError` if the provider is neither given nor can be told from the name.
    """
    parse = private("langchain", "langchain.chat_models.base:_parse_model", "model_provider")
    name, prefix = parse(model, model_provider=provider)
    return name, prefix


def require_model_types() -> None:
    """Chat models name their provider in `_llm_type`, without which none would get its rules."""
    private("langchain-core", "langchain_core.language_models:BaseChatModel._llm_type")
