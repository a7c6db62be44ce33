"""The process that looks at an upload and, if it is plain text, builds an LM from it."""

from antiphon.gateway.lms.build_messages import LmBuildRequest, LmBuildResult
from antiphon.link.messages import JobFailure
from antiphon.speech.types import BUILTIN_LM
from antiphon.system.subprocesses import answer_parent
from antiphon_kernels.errors import LmError
from antiphon_kernels.lm import NGramLM, build_lm, is_lm_file, load_builtin
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.vocabulary import Vocabulary


def _build(request: LmBuildRequest) -> LmBuildResult:
    for _ in InputFile(request.upload, request.name, request.max_bytes).blocks():
        pass  # a file that unpacks beyond the limit is refused before any of it is kept
    if is_lm_file(request.upload, name=request.name):
        if request.order or request.prune or request.base:
            raise LmError("order, prune and base are for plain text, and this is an LM already")
        return LmBuildResult(built=False)
    vocab = Vocabulary(request.tokens, request.blank)
    base = None
    if request.base:
        base = (
            load_builtin()
            if request.base == BUILTIN_LM
            else NGramLM.load(request.base, vocab, name="the base")
        )
    lm = build_lm(
        [request.upload],
        vocab=vocab,
        order=request.order,
        unit=request.unit,
        prune=request.prune,
        base=base,
        name=request.name,
        max_bytes=request.max_bytes,
    )
    lm.save(request.output)
    return LmBuildResult(built=True)


def _outcome(request: LmBuildRequest) -> LmBuildResult:
    try:
        return _build(request)
    except LmError as error:
        return LmBuildResult(failure=_failure(str(error), request))


def _failure(message: str, request: LmBuildRequest) -> JobFailure:
    if request.output in message:
        return JobFailure(message.replace(request.output, "the LM"), 503)
    if "larger than the limit" in message:
        return JobFailure(f"{message} (limits.lm_bytes)", 413)
    return JobFailure(message, 400)


if __name__ == "__main__":
    answer_parent(LmBuildRequest, _outcome)
