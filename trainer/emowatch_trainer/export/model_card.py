"""Writes a model card from the manifest and from metrics measured on the exported model directory."""

from collections.abc import Sequence
from pathlib import Path

from emowatch.model.manifest import GRAPH_FILE, Manifest
from emowatch_trainer.evaluation.markdown_report import format_table

CARD_FILE = "README.md"

_FEARFUL_LIMITATION = "\n- `fearful` also covers sadness and disappointment at events."
_LIMITATIONS = """\
- It judges words, not people. Have a person read a conversation before acting against anyone.
- Rare emotions have few examples, so their metrics are uncertain: see the confidence intervals.
- Sarcasm, veiled threats and insults that are only quoted are hard for a model of this size.
- Metrics hold for these corpora. Measure it on your own conversations with `emowatch-trainer evaluate`."""


def write_model_card(model_directory: Path, report_sections: Sequence[str], note: str | None = None) -> None:
    """Write `CARD_FILE` to `model_directory`. It ends with `note` and the Markdown `report_sections`."""
    manifest = Manifest.load(model_directory)
    size_mib = (model_directory / GRAPH_FILE).stat().st_size / 2**20
    paragraphs = [
        f"# Model card: {manifest.id}",
        "Recognises a customer's emotion in each turn, from that turn and the ones before it. "
        f"Architecture: {manifest.architecture}; {size_mib:.1f} MiB of ONNX. "
        f"Languages: {', '.join(manifest.languages)}. Heads: {', '.join(manifest.heads)}.",
        f"**Licence. {manifest.licence}.**",
        "## Made from",
        format_table(
            ["source", "credit", "licence"],
            ([source.name, source.credit, source.licence] for source in manifest.data),
        ),
        "## Limits",
        _LIMITATIONS + _FEARFUL_LIMITATION * ("fearful" in manifest.heads["emotion"]),
        "## Measured",
        f"On this model directory, through emowatch's monitor. {note or ''}".strip(),
        *report_sections,
    ]
    (model_directory / CARD_FILE).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
