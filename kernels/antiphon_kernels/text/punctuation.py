"""The marks that end a sentence, in the commonest scripts."""

import re

SENTENCE_MARKS = ".!?…。！？؟।"
CLOSING_MARKS = "\"'”’»)」』）"  # may follow one

ENDS_WITH_SENTENCE_MARK = re.compile(f"[{SENTENCE_MARKS}][{CLOSING_MARKS}]*$")
