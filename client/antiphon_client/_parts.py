"""Pictures and speech as parts of a chat message."""

from antiphon_client._options import FileLike
from antiphon_client._requests import data_url, in_base64
from antiphon_client.types.chat import (
    AudioPart,
    ImagePart,
    ImageUrl,
    InputAudio,
    Message,
    Part,
    TextPart,
)


def user_message(
    text: str = "", *, image: FileLike | None = None, audio: FileLike | None = None
) -> Message:
    """A user's turn. `image` may also be a URL, which the service fetches if it is allowed to."""
    parts: list[Part] = []
    if isinstance(image, str) and image.startswith(("http://", "https://", "data:")):
        parts.append(ImagePart(image_url=ImageUrl(url=image)))
    elif image is not None:
        parts.append(ImagePart(image_url=ImageUrl(url=data_url(image))))
    if parts == [] and audio is None:
        return Message(role="user", content=text)
    if text:
        parts.append(TextPart(text=text))
    if audio is not None:
        parts.append(AudioPart(input_audio=InputAudio(data=in_base64(audio))))
    return Message(role="user", content=parts)
