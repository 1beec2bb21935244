"""The architectures. Each is a `DialogueModel`.

The attribute names of their parameters, buffers and submodules are the keys of saved weights and the names
of ONNX initializers. Renaming one makes existing runs and model directories unloadable for training.
"""

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from emowatch_trainer.models.cisper import Cisper
from emowatch_trainer.models.context import ContextModel
from emowatch_trainer.models.dialogue import DialogueModel
from emowatch_trainer.models.recurrent import Cosmic, DialogueRNN
from emowatch_trainer.models.streaming import StreamingModel
from emowatch_trainer.recipe import Recipe

_PUBLISHED_ARCHITECTURES: dict[str, type[ContextModel | DialogueRNN | Cosmic | Cisper]] = {
    "context": ContextModel,
    "dialoguernn": DialogueRNN,
    "cosmic": Cosmic,
    "cisper": Cisper,
}


def build_model(
    recipe: Recipe, encoder: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, slots: list[str]
) -> DialogueModel:
    """Return a new model with the architecture of `recipe` that uses `encoder` and tracks `slots`.

    `tokenizer` provides the ids of the fixed tokens that an architecture adds to its input.
    """
    if recipe.model.architecture == "streaming":
        return StreamingModel(recipe, encoder, slots)
    return _PUBLISHED_ARCHITECTURES[recipe.model.architecture](recipe, encoder, tokenizer, slots)
