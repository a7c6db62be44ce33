"""`antiphon demo`."""

from antiphon.cli.flags import service as flag

_QUESTION = "In one sentence, what does a speech recogniser do?"


def demo(url: flag.Url = None) -> None:
    """Transcribe a bundled clip with and without an LM, and stream a chat answer."""
    from antiphon.chat.types import ChatSpec
    from antiphon.cli.private_service import connect
    from antiphon.clips import JARGON, JARGON_KEYWORDS
    from antiphon.speech.types import BUILTIN_LM, NO_LM, SpeechSpec

    if not url:
        print("Starting the service. The first run downloads and prepares the models.", flush=True)
    with connect(url, speech=SpeechSpec(), chat=ChatSpec()) as client:
        print(f"\nA synthetic voice says:  {JARGON.text}")
        for label, lm, weights in (
            ("With no LM", NO_LM, {}),
            (f"With the {BUILTIN_LM} LM", BUILTIN_LM, {}),
            ("With LM and keywords", BUILTIN_LM, dict.fromkeys(JARGON_KEYWORDS, 1.0)),
            ("With them at weight 2", BUILTIN_LM, dict.fromkeys(JARGON_KEYWORDS, 2.0)),
        ):
            result = client.transcribe(JARGON.path, lm=lm, keyword_weights=weights)
            print(f"{label + ':':<25}{result.text}", flush=True)
        print(f"The keywords were:       {', '.join(JARGON_KEYWORDS)}")
        print(f"\nYou:       {_QUESTION}\nAssistant: ", end="")
        for chunk in client.chat_stream(_QUESTION, max_tokens=80, temperature=0):
            print(chunk.text, end="", flush=True)
        print()
