"""Which of an LM's default weights a speech model gets.

Weights belong to the pair of LM and speech model. A configured LM, or a record of version 1, also
has general ones, which name no model. They are on CTC's scale, at which a transducer would drop
words, so only CTC takes them.
"""

from collections.abc import Mapping

from antiphon.config import LmWeights, Settings
from antiphon.link.messages import ModelInfo


def takes_general_weights(model: ModelInfo) -> bool:
    return model.family == "CTC"


def weights_for(
    model: ModelInfo, general: LmWeights, by_model: Mapping[str, LmWeights]
) -> LmWeights:
    """Its own come first, and are found by its table's name or else by its id or folder."""
    own = by_model.get(model.name) or by_model.get(model.source) or LmWeights()
    return own.over(general) if takes_general_weights(model) else own


def configured_model_weights(name: str, settings: Settings) -> dict[str, LmWeights]:
    """Those of an `[lms.NAME]` table, by speech model.

    The table's general weights are plainly meant for a model whose `lm` it is, and for the only
    model that is named, whatever their family.
    """
    lm, by_model = settings.lms[name], {}
    general = LmWeights(lm.weight, lm.word_bonus)
    for table, spec in settings.speech.items():
        if general != LmWeights() and (spec.lm == name or len(settings.speech) == 1):
            own = lm.model_weights.get(table) or lm.model_weights.get(spec.model) or LmWeights()
            by_model[table] = own.over(general)
    return lm.model_weights | by_model
