"""`antiphon demo`."""

from antiphon.cli.flags import service as flag

_QUESTION = "In one sentence, what does a speech recogniser do?"


def demo(url: flag.Url = None, api_key: flag.ApiKey = None) -> None:
    """Transcribe bundled clips without keywords and with them, and stream a chat answer."""
    from antiphon import clips
    from antiphon.cli.private_service import connect_to_defaults

    if not url:
        print("Starting the service. The first run downloads and prepares the models.", flush=True)
    with connect_to_defaults(url, api_key, "speech", "chat") as client:
        for clip, keywords in (
            (clips.MEDICINES, clips.MEDICINES_KEYWORDS),
            (clips.NAME, clips.NAME_KEYWORDS),
        ):
            print(f"\nA synthetic voice says:  {clip.text}")
            print(f"The model alone:         {client.transcribe(clip.path).text}", flush=True)
            print(f"The keywords:            {', '.join(keywords)}")
            print(
                f"With them:               {client.transcribe(clip.path, keywords=keywords).text}"
            )
        print(f"\nYou:       {_QUESTION}\nAssistant: ", end="")
        for chunk in client.chat_stream(_QUESTION, max_tokens=80, temperature=0):
            print(chunk.text, end="", flush=True)
        print()
