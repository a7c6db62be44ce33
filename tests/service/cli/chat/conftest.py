from tests.service.chat.conftest import tiny_llama  # noqa: F401
