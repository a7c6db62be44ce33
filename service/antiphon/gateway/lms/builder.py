"""The process that looks at an upload and, if it is plain text, builds an LM from it."""

from antiphon.gateway.lms.build_messages import LmBuildRequest, LmBuildResult
from antiphon.link.messages import JobFailure
from antiphon.speech.types import BUILTIN_LM
from antiphon.system.subprocesses import answer_parent
from antiphon_kernels.errors import LmError
from antiphon_kernels.lm import NGramLM, build_lm, is_lm_file, load_builtin
from antiphon_kernels.lm.formats.input_file import InputFile
from antiphon_kernels.vocabulary import Vocabulary


def carry_out(order: LmBuildRequest) -> LmBuildResult:
    for _ in InputFile(order.upload, order.name, order.max_bytes).blocks():
        pass  # a file that unpacks beyond the limit is refused before any of it is kept
    if is_lm_file(order.upload, name=order.name):
        if order.order or order.prune or order.base:
            raise LmError("order, prune and base are for plain text, and this is an LM already")
        return LmBuildResult(built=False)
    vocab = Vocabulary(order.tokens, order.blank)
    base = None
    if order.base:
        base = (
            load_builtin()
            if order.base == BUILTIN_LM
            else NGramLM.load(order.base, vocab, name="the base")
        )
    lm = build_lm(
        [order.upload],
        vocab=vocab,
        order=order.order,
        unit=order.unit,
        prune=order.prune,
        base=base,
        name=order.name,
        max_bytes=order.max_bytes,
    )
    lm.save(order.output)
    return LmBuildResult(built=True)


def _outcome(order: LmBuildRequest) -> LmBuildResult:
    try:
        return carry_out(order)
    except LmError as error:
        return LmBuildResult(failure=_failure(str(error), order))


def _failure(message: str, order: LmBuildRequest) -> JobFailure:
    if order.output in message:
        return JobFailure(message.replace(order.output, "the LM"), 503)
    if "larger than the limit" in message:
        return JobFailure(f"{message} (limits.lm_bytes)", 413)
    return JobFailure(message, 400)


if __name__ == "__main__":
    answer_parent(LmBuildRequest, _outcome)
