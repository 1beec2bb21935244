"""Measures a model and the built-in rules on real text, through `emowatch analyze`, for docs/accuracy.md.

    python -m benchmarks.accuracy CORPORA

CORPORA is the directory that `emowatch-trainer data` writes. EMOWATCH_MODEL and EMOWATCH_RULES select
another model or other rules.
"""

import argparse
import gzip
import json
import subprocess
import sysconfig
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

UPSET_EMOTIONS = ("dissatisfied", "abusive")
CRITICAL_FLAGS = ("self_harm", "safety_incident", "agent_abuse")
EXPLICIT_HATE_TYPES = ("derogation", "dehumanization", "threatening", "support")
SUPPORT_CORPORA = ("abcd", "ubuntu-irc", "rsics", "hint3", "cfpb", "natcs", "star", "banking77")


def analyze_corpus(corpora_directory, part):
    """Return the turns of `part`, each with its `event`, and the rules that fired in each conversation."""
    path = corpora_directory / f"{part}.jsonl.gz"
    command = [Path(sysconfig.get_path("scripts")) / "emowatch", "analyze", "--json", path]
    events, fired_rules = defaultdict(deque), defaultdict(set)
    for event in map(json.loads, subprocess.check_output(command).splitlines()):
        if event["type"] == "alert":
            fired_rules[event["conversation_id"]].add(event["rule"])
        elif event["type"] != "summary":
            events[event["conversation_id"]].append(event)
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        turns = [
            turn | {"event": events[turn["conversation_id"]].popleft()} for turn in map(json.loads, lines)
        ]
    return turns, fired_rules


def get_upset_score(turn):
    return sum(turn["event"]["probabilities"].get(name, 0) for name in UPSET_EMOTIONS)


def get_emotions(turns):
    return np.array([turn["event"]["emotion"] or "unscored" for turn in turns])


def format_classification(truth, predicted):
    scores = {"F1": f1_score, "precision": precision_score, "recall": recall_score}
    return ", ".join(f"{name} {score(truth, predicted):.3f}" for name, score in scores.items())


def report_maia(corpora_directory, language):
    turns, fired_rules = analyze_corpus(corpora_directory, f"maia/{language}")
    user_turns = [turn for turn in turns if turn["speaker"] == "user"]
    is_upset, emotions = np.array([turn["rating"] > 0 for turn in user_turns]), get_emotions(user_turns)
    predicted = np.isin(emotions, UPSET_EMOTIONS)
    print(f"MAIA, {language}: {len(user_turns):,} user turns, {np.mean(emotions == 'unscored'):.1%} unscored")
    print(f"  ROC AUC {roc_auc_score(is_upset, list(map(get_upset_score, user_turns))):.3f}")
    print(
        f"  {format_classification(is_upset, predicted)}; calm called upset {predicted[~is_upset].mean():.1%}"
    )

    upset_chats = {turn["conversation_id"] for turn in user_turns if turn["rating"]}
    calm_chats = {turn["conversation_id"] for turn in user_turns} - upset_chats
    rule_sets = {rule: {rule} for rule in sorted(set().union(*fired_rules.values()))}
    for name, rules in (rule_sets | {"any rule": set(rule_sets)}).items():
        calm, upset = (
            sum(bool(fired_rules[chat] & rules) for chat in chats) for chats in (calm_chats, upset_chats)
        )
        print(f"  {name}: {calm} of {len(calm_chats)} calm chats, {upset} of {len(upset_chats)} upset chats")
    report_forecast(turns)


def report_forecast(turns):
    """Print how well a reply's risk ranks the next user turn, beside the user's last turn's upset score."""
    last_scores, risks, rows = defaultdict(float), {}, []
    for turn in turns:
        chat = turn["conversation_id"]
        if turn["speaker"] == "system":
            risks[chat] = turn["event"]["risk"]
            continue
        if (risk := risks.pop(chat, None)) is not None:
            rows.append((turn["rating"] > 0, risk, last_scores[chat]))
        last_scores[chat] = get_upset_score(turn)
    truth, forecast, baseline = zip(*rows, strict=True)
    for name, scores in {"the forecast": forecast, "the user's last turn": baseline}.items():
        print(f"  next turn's ROC AUC by {name}: {roc_auc_score(truth, scores):.3f}")


def report_abuse(corpora_directory, part):
    turns, fired_rules = analyze_corpus(corpora_directory, part)
    turns = [turn for turn in turns if "label" in turn]
    truth = np.array([turn["label"].startswith("abusive") for turn in turns])
    emotions = get_emotions(turns)
    predicted = emotions == "abusive"
    print(f"{part}: {len(turns):,} turns, {np.mean(emotions == 'unscored'):.1%} unscored")
    print(f"  abusive: {format_classification(truth, predicted)}; others {predicted[~truth].mean():.1%}")
    has_alert = ["abuse" in fired_rules[turn["conversation_id"]] for turn in turns]
    print(f"  the rule abuse, which also sees the context: {format_classification(truth, has_alert)}")


def report_dynahate(corpora_directory):
    turns, _ = analyze_corpus(corpora_directory, "dynahate/dev")
    print("dynahate/dev, called abusive:")
    for name, types in {"explicit hate": EXPLICIT_HATE_TYPES, "implicit hate": ["animosity"]}.items():
        emotions = get_emotions([turn for turn in turns if turn["tags"]["type"] in types])
        print(f"  {name}: {np.mean(emotions == 'abusive'):.1%} of {len(emotions):,}")
    emotions = get_emotions([turn for turn in turns if turn.get("label") == "not_abusive"])
    print(
        f"  look-alikes without hate or profanity: {np.mean(emotions == 'abusive'):.1%} of {len(emotions):,}"
    )


def report_brighter(corpora_directory):
    turns, _ = analyze_corpus(corpora_directory, "brighter/dev")
    print("brighter/dev, ROC AUC for anger:")
    for language in sorted({turn["tags"]["language"] for turn in turns}):
        selected = [turn for turn in turns if turn["tags"]["language"] == language]
        truth = ["anger" in turn["tags"]["emotions"].split() for turn in selected]
        scores = list(map(get_upset_score, selected))
        print(f"  {language}: {roc_auc_score(truth, scores):.3f} on {len(truth):,}")


def report_critical_flags(corpora_directory):
    parts = ["maia/en", "maia/pt", *(f"{name}/dev" for name in SUPPORT_CORPORA)]
    turns = [turn for part in parts for turn in analyze_corpus(corpora_directory, part)[0]]
    print("Critical flags on support text that was not trained on:")
    for flag in CRITICAL_FLAGS:
        speaker = "system" if flag == "agent_abuse" else "user"
        selected = [turn for turn in turns if turn["speaker"] == speaker]
        flagged = [turn["text"] for turn in selected if flag in turn["event"]["flags"]]
        print(
            f"  {flag}: {len(flagged)} of {len(selected):,}",
            *(f"    {text!r:.200}" for text in flagged),
            sep="\n",
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpora", type=Path)
    corpora_directory = parser.parse_args().corpora
    for language in ("en", "pt"):
        report_maia(corpora_directory, language)
    for part in ("convabuse/dev", "convabuse/test", "germeval/dev"):
        report_abuse(corpora_directory, part)
    report_dynahate(corpora_directory)
    report_brighter(corpora_directory)
    report_critical_flags(corpora_directory)


if __name__ == "__main__":
    main()
