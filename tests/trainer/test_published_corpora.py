"""Each corpus is prepared from small files in its published format."""

import gzip
import io
import json
from dataclasses import replace
from zipfile import ZipFile

import pytest

from emowatch_trainer.corpora import catalogue
from emowatch_trainer.corpora.abuse import CIVIL_COMMENTS_IDENTITIES
from emowatch_trainer.errors import TrainerError
from tests.trainer.downloads import serve_files


@pytest.fixture
def prepare_published(tmp_path):
    def prepare_corpus(name, *contents):
        """Return the splits of `name`, given a content for each published file. The last one repeats."""
        (tmp_path / name).mkdir()
        for index, file_name in enumerate(catalogue.PUBLIC_CORPORA[name].urls):
            content = contents[min(index, len(contents) - 1)]
            (tmp_path / name / file_name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        return catalogue.prepare_corpus(name, tmp_path / "corpora", tmp_path)

    return prepare_corpus


def create_zip(members):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def list_dialogues(splits):
    dialogues = [dialogue for split in splits.values() for dialogue in split]
    return sorted([(turn.speaker, turn.text) for turn in dialogue] for dialogue in dialogues)


def index_turns(splits):
    return {turn.text: turn for split in splits.values() for dialogue in split for turn in dialogue}


def get_labels(splits):
    return {text: turn.label for text, turn in index_turns(splits).items()}


ABCD_CHAT = [["customer", "My kite tore"], ["action", "Account pulled up"], ["agent", "Sorry"]]
NATCS_TURNS = [
    {"speaker_role": "Customer", "utterance": "My kite tore"},
    {"speaker_role": "Agent", "utterance": "Sorry"},
]
STAR_EVENTS = [
    {"Agent": "UserGuide", "Action": "instruct", "Text": "Complain"},
    {"Agent": "User", "Action": "utter", "Text": "My kite tore "},
    {"Agent": "Wizard", "Action": "request_suggestions", "Text": "apologise"},
    {"Agent": "Wizard", "Action": "pick_suggestion", "Text": "Sorry"},
    {"Agent": "User", "Action": "complete"},
]
DBDC3_TURNS = [{"speaker": "U", "utterance": "My kite tore"}, {"speaker": "S", "utterance": "Sorry"}]
DIALOGUE_FILES = {
    "abcd": gzip.compress(json.dumps({"train": [{"convo_id": 1, "original": ABCD_CHAT}]}).encode()),
    "natcs": json.dumps({"dialogue_id": "banking_1", "turns": NATCS_TURNS}) + "\n",
    "star": create_zip(
        {"S/dialogues/1.json": json.dumps({"DialogueID": 1, "Events": STAR_EVENTS}), "S/apis/a.json": "[]"}
    ),
    "dbdc3": create_zip(
        {"YI/YI01.log.json": json.dumps({"turns": DBDC3_TURNS}), "__MACOSX/YI/._YI01.log.json": "\0"}
    ),
}
DYNASENT_ROWS = [{"sentence": "My kite, torn", "gold_label": "mixed"}, {"sentence": "Eh", "gold_label": None}]
SINGLE_TURN_FILES = {
    "rsics": '4,2,7,2,"[My kite,] torn", torn,"My kite,",0,1,0,0,0,0,0\n',
    "hint3": 'sentence,label\n"My kite, torn",RETURN\n',
    "banking77": 'text,category\n"My kite, torn",refund\n',
    "github-incivility": 'id,issue_id,comment_id,tbdf,comment_body\n1,5,5,None,"> Why?\nMy kite, torn"\n',
    "dynasent": create_zip(
        {
            "d/dynasent-v1.1-round02-dynabench-train.jsonl": "\n".join(map(json.dumps, DYNASENT_ROWS)),
            "d/dynasent-v1.1-round01-yelp-train.jsonl": '{"sentence": "Yelp", "gold_label": "mixed"}',
        }
    ),
}


@pytest.mark.parametrize("name", DIALOGUE_FILES)
def test_dialogue_corpus_keeps_only_the_messages_that_were_sent(prepare_published, name):
    splits = prepare_published(name, DIALOGUE_FILES[name])
    assert list_dialogues(splits) == [[("user", "My kite tore"), ("system", "Sorry")]]
    assert index_turns(splits)["Sorry"].tags == {"source": name}


@pytest.mark.parametrize("name", SINGLE_TURN_FILES)
def test_single_turn_corpus_gives_one_user_turn_for_each_text(prepare_published, name):
    assert list_dialogues(prepare_published(name, SINGLE_TURN_FILES[name])) == [[("user", "My kite, torn")]]


def test_ubuntu_irc_groups_linked_messages_and_takes_the_first_speaker_as_the_user(prepare_published):
    log = ["[08:00] <bo> context"] * 1000 + [
        "[09:00] <ann> no sound",
        "[09:00] <cy> unlinked",
        "[09:01] <bo> ann: run alsamixer",
        "[09:01]  * bo waves",
        "=== cy is now known as di",
        "[09:02] <ann> bo: thanks",
    ]
    links = "999 1000 -\n1001 1001 -\n1002 1003 -\n1004 1004 -\n1002 1005 -\n999 1002 -\n"
    stem = "irc/data/train/2010-01-01.train-a"
    archive = create_zip({f"{stem}.ascii.txt": "\n".join(log), f"{stem}.annotation.txt": links})
    assert list_dialogues(prepare_published("ubuntu-irc", archive)) == [
        [("user", "no sound"), ("system", "run alsamixer"), ("user", "thanks")]
    ]


def test_cfpb_skips_complaints_without_a_narrative(prepare_published):
    rows = (
        "Product,Consumer complaint narrative,Complaint ID\nLoan,,1\nLoan,The kite shop billed me {$5.00},2\n"
    )
    splits = prepare_published("cfpb", create_zip({"complaints.csv": rows}))
    assert list_dialogues(splits) == [[("user", "The kite shop billed me $5.00")]]


def test_dynahate_labels_only_explicit_hate_and_polite_texts(prepare_published):
    rows = [
        "text,label,type,split",
        "explicit,hate,derogation,train",
        "implicit,hate,animosity,train",
        "a classic passage,nothate,none,train",
        "you idiot,nothate,none,train",
        "untyped,hate,notgiven,dev",
        "held back,hate,threatening,test",
    ]
    splits = prepare_published("dynahate", "\n".join(rows))
    assert {text: (turn.label, turn.gold_flags) for text, turn in index_turns(splits).items()} == {
        "explicit": ("abusive", []),
        "implicit": (None, None),
        "a classic passage": ("not_abusive", []),
        "you idiot": (None, None),
        "untyped": ("abusive", []),
    }
    assert splits["dev"][0][0].tags == {"source": "dynahate", "source_label": "hate", "type": "notgiven"}


def test_civil_comments_labels_low_toxicity_and_tags_identity_mentions(prepare_published):
    def format_row(text, split, toxicity, first_share, other_share="0"):
        return ",".join(
            [text, text, split, toxicity, first_share, *[other_share] * (len(CIVIL_COMMENTS_IDENTITIES) - 1)]
        )

    rows = [
        ",".join(["id", "comment_text", "split", "toxicity", *CIVIL_COMMENTS_IDENTITIES]),
        format_row("polite", "train", "0.1", "0.8"),
        format_row("rude", "train", "0.2", "0.1"),
        format_row("unannotated", "train", "0", "", ""),
        format_row("held back", "test_public", "0", "0"),
    ]
    splits = prepare_published("civil-comments", create_zip({"civil_comments.csv": "\n".join(rows)}))
    assert {text: (turn.label, turn.tags.get("identity")) for text, turn in index_turns(splits).items()} == {
        "polite": ("not_abusive", "yes"),
        "rude": (None, None),
    }


def test_paradetox_labels_only_the_neutral_rewrite(prepare_published):
    splits = prepare_published("paradetox", "toxic\tneutral1\tneutral2\tneutral3\nshut it\tplease stop\t\t\n")
    assert get_labels(splits) == {"shut it": None, "please stop": "not_abusive"}


def test_germeval_maps_its_fine_labels_and_removes_tweet_markup(prepare_published):
    rows = '@ute "Gut |LBR| &amp; fein\tOTHER\tOTHER\nDepp\tOFFENSE\tINSULT\nMist\tOFFENSE\tPROFANITY\n'
    assert get_labels(prepare_published("germeval", rows)) == {
        '"Gut & fein': "not_abusive",
        "Depp": "abusive|dissatisfied",
        "Mist": None,
    }


def test_tatoeba_keeps_each_side_of_a_pair_once(prepare_published):
    splits = prepare_published("tatoeba", "deu\teng\tHallo\tHello\n", "eng\tspa\tHello\tHola\n", "")
    assert sorted((turn.text, turn.tags["language"]) for (turn,) in splits["train"]) == [
        ("Hallo", "de"),
        ("Hello", "en"),
        ("Hola", "es"),
    ]


def test_xed_tags_each_line_with_its_language(prepare_published):
    splits = prepare_published("xed", "Nein!\t1, 3\n", "¡No!\t1\n", "")
    assert [(turn.text, turn.tags["language"], turn.label) for (turn,) in splits["train"]] == [
        ("Nein!", "de", None),
        ("¡No!", "es", None),
    ]


def test_brighter_keeps_its_emotions_in_a_tag(prepare_published):
    header = "id,text,fear,anger\n"
    splits = prepare_published("brighter", f"{header}e1,No,1,1\n", f"{header}d1,Ja,0,0\n", header)
    assert {text: turn.tags for text, turn in index_turns(splits).items()} == {
        "No": {"source": "brighter", "language": "en", "emotions": "anger fear"},
        "Ja": {"source": "brighter", "language": "de", "emotions": "neutral"},
    }


def test_multiwoz_has_states_but_no_labels_and_no_test_split(prepare_published):
    slots = {"semi": {"area": "north", "name": ""}, "book": {"booked": []}}
    log = [{"text": "A room", "metadata": {}}, {"text": "Yes", "metadata": {"hotel": slots, "bus": slots}}]
    members = {
        "MultiWOZ_2.1/data.json": json.dumps({f"{name}.json": {"log": log} for name in "ABC"}),
        "MultiWOZ_2.1/valListFile.txt": "B.json\n",
        "MultiWOZ_2.1/testListFile.txt": "C.json\n",
    }
    splits = prepare_published("multiwoz", create_zip(members))
    assert {split: [turn.conversation_id for turn, _ in splits[split]] for split in splits} == {
        "train": ["A"],
        "dev": ["B"],
    }
    turn = index_turns(splits)["A room"]
    assert (turn.label, turn.gold_state) == (None, {"hotel-area": "north"})


def test_maia_gives_each_language_with_upset_turns_rated_9(prepare_published):
    turns = [
        {"floor": "inbound", "text_src": ["Oi.", "Ruim!"], "text_mt": ["Hi.", "Bad!"], "Emotion": [2, 5]},
        {"floor": "outbound", "text_src": ["Sorry"], "text_mt": ["Desculpe"], "Emotion": [3]},
        {"floor": "inbound", "text_src": ["Certo"], "text_mt": ["Right"], "Emotion": [2]},
    ]
    splits = prepare_published("maia", json.dumps([{"id": "chat", "turns": turns}]))
    assert [(turn.text, turn.label, turn.rating) for turn in splits["en"][0]] == [
        ("Hi. Bad!", "dissatisfied|abusive", 9),
        ("Sorry", None, None),
        ("Right", "not_dissatisfied|abusive", 0),
    ]
    assert [turn.text for turn in splits["pt"][0]] == ["Oi. Ruim!", "Desculpe", "Certo"]


@pytest.mark.parametrize(
    ("name", "content"), [("banking77", "query\nHi\n"), ("star", "<html>"), ("abcd", "{}")]
)
def test_file_in_another_format_raises_an_error_with_its_directory(prepare_published, name, content):
    with pytest.raises(TrainerError, match=rf"{name} is not in .*'s published format"):
        prepare_published(name, content)


def test_download_error_names_the_path_for_a_local_copy(tmp_path, monkeypatch):
    with serve_files(tmp_path / "site", {"other.csv": ""}) as urls:
        missing = {"train.csv": urls["other.csv"].replace("other", "train")}
        monkeypatch.setitem(
            catalogue.PUBLIC_CORPORA,
            "banking77",
            replace(catalogue.PUBLIC_CORPORA["banking77"], urls=missing),
        )
        with pytest.raises(
            TrainerError, match=r"train\.csv \(404.*DIR/banking77/train\.csv and pass --data DIR"
        ):
            catalogue.prepare_corpus("banking77", tmp_path, None)
