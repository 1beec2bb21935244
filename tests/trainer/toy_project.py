"""A toy corpus, encoder and recipe, with which a run trains in seconds and downloads nothing."""

import string
from random import Random

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from typer.testing import CliRunner

from emowatch_trainer.cli import app
from emowatch_trainer.corpora import schema
from emowatch_trainer.models.cloze import THESAURUS
from emowatch_trainer.recipe import load_recipe
from emowatch_trainer.training.fit import train_recipe

TEXTS_BY_LABEL = {
    "neutral": ["which platform is it", "a room on monday", "what is the address"],
    "satisfied": ["lovely thanks", "thanks so much", "wonderful thanks"],
    "dissatisfied": ["wrong again", "that is wrong", "still wrong"],
    "abusive": ["you fool", "what a fool", "silly fool"],
}
REFUSAL_TEXT, ANSWER_TEXT = "we cannot", "here you are"
# Other words that the architectures or the tests need as single tokens.
EXTRA_WORDS = "system user my emotion hi same ann bob mr tom good"

RECIPE_TEMPLATE = """
dev = ["toy/dev"]
encoder.name = "{encoder}"
model = {{ dialogue_state = true, width = 16, max_tokens = 16, context_tokens = 24 }}
loss = {{ emo_dist = 1.0, flags = 0.5 }}
data.toy.corpus = "toy/train"
data.replacements = {{ corpus = "toy/train", replace = "anywhere", passes = 0.2, noise = 0.3 }}

[training]
epochs = 4
turns_per_step = 48
encoder_rate = 5e-3
rate = 1e-2
freeze_words = false
checkpoint_steps = 7
"""


def generate_dialogues(dialogue_count, seed):
    """Yield `dialogue_count` dialogues with three learnable patterns.

    The text determines the emotion, a refusal precedes each unhappy turn, and a filled slot stays filled.
    """
    random = Random(seed)
    for dialogue_index in range(dialogue_count):
        turns, state = [], {}
        fields = {
            "conversation_id": f"{seed}-{dialogue_index}",
            "tags": {"source": "odd" if dialogue_index % 2 else "even"},
        }
        for turn_index in range(random.randint(1, 4)):
            label = random.choice(list(TEXTS_BY_LABEL))
            text = random.choice(TEXTS_BY_LABEL[label])
            state = state | ({"hotel-day": "monday"} if "monday" in text else {})
            if turn_index:
                system_text = REFUSAL_TEXT if label in ("dissatisfied", "abusive") else ANSWER_TEXT
                turns.append(schema.CorpusTurn(speaker="system", text=system_text, **fields))
            turns.append(
                schema.CorpusTurn(speaker="user", text=text, label=label, gold_state=state, **fields)
            )
        yield turns


def build_tokenizer():
    """Return a WordPiece tokenizer with a token for each toy word. It splits other words into characters."""
    texts = [text for label_texts in TEXTS_BY_LABEL.values() for text in label_texts]
    words = " ".join(
        [*texts, REFUSAL_TEXT, ANSWER_TEXT, EXTRA_WORDS, *THESAURUS, *THESAURUS.values()]
    ).split()
    characters = string.ascii_lowercase + string.digits
    special_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    subwords = [*string.punctuation, *characters, *(f"##{character}" for character in characters)]
    vocabulary = {
        token: index for index, token in enumerate(dict.fromkeys(special_tokens + subwords + words))
    }
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(
        ("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"])
    )
    tokenizer.add_special_tokens(special_tokens)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


class ToyProject:
    """A directory with the corpora `toy/train` and `toy/dev`, a one-layer encoder, a recipe and its runs."""

    def __init__(self, directory):
        self.directory = directory
        self.corpora_directory, self.runs_directory = directory / "data", directory / "runs"
        self.encoder_directory, self.recipe_path = directory / "encoder", directory / "toy.toml"
        self.dev_dialogues = list(generate_dialogues(40, seed=2))
        schema.write_corpus(self.corpora_directory / "toy/train.jsonl.gz", generate_dialogues(150, seed=1))
        schema.write_corpus(self.corpora_directory / "toy/dev.jsonl.gz", self.dev_dialogues)
        tokenizer = build_tokenizer()
        config = transformers.BertConfig(
            vocab_size=len(tokenizer),
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
            initializer_range=0.2,
        )
        torch.set_num_threads(1)  # Other tests run in parallel.
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(self.encoder_directory)
        tokenizer.save_pretrained(self.encoder_directory)
        self.recipe_path.write_text(RECIPE_TEMPLATE.format(encoder=self.encoder_directory.as_posix()))

    def load_recipe(self, name, *overrides):
        """Return the toy recipe with this `name` and the TOML lines in `overrides`."""
        return load_recipe(self.recipe_path, [f'name="{name}"', *overrides])

    def train_run(self, name, *overrides):
        """Return the directory of the run `name`, after training it with `overrides` if it is unfinished."""
        recipe = self.load_recipe(name, *overrides)
        return train_recipe(recipe, self.corpora_directory, self.runs_directory, resume=True)

    def run_command(self, *arguments):
        """Run `emowatch-trainer` with `arguments` in this process, and return its standard output."""
        environment = {
            "EMOWATCH_CORPORA": str(self.corpora_directory),
            "EMOWATCH_RUNS": str(self.runs_directory),
        }
        result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
        return result.stdout
