"""The process that reads a model's small files, and says what the model can do."""

from importlib import import_module

from antiphon.errors import AntiphonError
from antiphon.kinds import KINDS
from antiphon.link.messages import ModelInfo
from antiphon.system.logs import configure_logging
from antiphon.system.model_hub import use_cache_if_offline
from antiphon.system.subprocesses import answer_parent
from antiphon.worker.assignment import WorkerAssignment


def describe(assignment: WorkerAssignment) -> ModelInfo | str:
    """The description, or why there is none."""
    configure_logging(
        assignment.name, assignment.settings.log_level, assignment.settings.log_format
    )
    use_cache_if_offline(assignment.spec.model)
    describer = import_module(KINDS[assignment.kind].describer)
    try:
        info: ModelInfo = describer.describe(assignment.name, assignment.spec)
    except AntiphonError as error:
        return error.message
    return info


if __name__ == "__main__":
    answer_parent(WorkerAssignment, describe)
