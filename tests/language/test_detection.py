"""Language detection for a turn."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emowatch.language.detection import identify_language
from tests.behaviour.reader import KINDS, LANGUAGES, read_cases

ENGLISH = ["en"]
TEXTS_BY_LANGUAGE = {
    "es": [
        "Llevo dos horas al teléfono",
        "la aplicación se cierra sola",
        "Devuélvanme el dinero",
        "no he recibido el código",
        "QUIERO HABLAR CON UNA PERSONA",
        "cuanto cuesta el envio",
    ],
    "fr": [
        "Mon vol a été annulé",
        "c'est vraiment inadmissible",
        "je n'arrive pas à me connecter",
        "Toujours aucune nouvelle",
        "Quels sont vos horaires ?",
    ],
    "de": [
        "Der Techniker ist nie erschienen",
        "Passwort vergessen, was nun?",
        "ich warte seit drei Wochen",
        "Falsche Größe geliefert",
        "Das darf doch nicht wahr sein",
    ],
    "it": ["Il treno è di nuovo in ritardo", "vorrei cambiare indirizzo", "Mi avete addebitato due volte"],
    "pt": ["Fui cobrado duas vezes", "a internet caiu de novo", "nao consigo acessar minha conta"],
    "nl": ["De monteur is niet gekomen", "ik wil mijn abonnement stoppen", "Wat een slechte service"],
    "pl": ["Kurier znowu nie przyjechał", "nie moge sie zalogowac", "Poproszę fakturę za styczeń"],
    "tr": ["Şifremi unuttum yardım edin", "param neden yatmadi", "İnternetim iki gündür kesik"],
    "id": ["Kurirnya belum datang juga", "saldo saya terpotong dua kali", "min kok lama banget"],
    "hi": ["recharge nahi hua paise kat gaye", "mera refund kab aayega", "कृपया मेरी मदद करें"],
    "sv": ["Jag har inte fått någon faktura"],
    "da": ["Hvornår kommer min pakke?"],
    "fi": ["Lasku on väärin, korjatkaa se heti"],
    "ro": ["Coletul nu a ajuns încă"],
    "cs": ["Zboží dorazilo poškozené"],
    "hu": ["Még mindig nem kaptam választ"],
    "vi": ["Tôi chưa nhận được tiền hoàn"],
    "tl": ["bakit wala pa ang padala ko"],
    "lv": ["Mans sūtījums joprojām nav piegādāts"],
    "ru": ["Курьер опять не приехал", "ВЕРНИТЕ ДЕНЬГИ"],
    "el": ["Θέλω τα χρήματά μου πίσω"],
    "ar": ["لم يصل الطلب حتى الآن"],
    "zh": ["我要退款", "app打不开了"],
    "ja": ["まだ届いていません"],
    "ko": ["환불 언제 되나요?"],
    "th": ["ยังไม่ได้รับสินค้า"],
}
SENTENCES = [(language, text) for language, texts in TEXTS_BY_LANGUAGE.items() for text in texts]
UNCERTAIN_TEXTS = [
    *["", " ", "ok", "4pm", "?!", "👍🏽", "😡🤬", "(╯°□°)╯︵ ┻━┻", "¯\\_(ツ)_/¯", "´´", "7GAWK763"],
    *["[email], [phone]", "https://example.de/wo-ist-meine-bestellung", "ha ha ha ha", "die bot die"],
    *["José García", "Nguyen Van Minh", "Zoë van den Heuvel", "Şebnem Yıldırım", "AGNIESZKA KOWALCZYK"],
    *["Ольга Смирнова", "Тарас Шевченко", "Иван Петрович Ильин", "Ελένη Παππά", "it's Łukasz Żółć, flat 4"],
    *["Via dei Condotti 12, Roma", "Unter den Linden 77, Berlin", "penne all'arrabbiata"],
    *["one bibimbap 비빔밥 please", "a table at La Maison du Steak", "hola, I need a refund", "merci"],
    *["wen wil it arive", "y u no anser me", "WHERE IS MY STUFF", "thx m8", "sooo slooow omggg"],
    *["that’s naïve", "ｔｈｉｓ ｉｓ ａｗｆｕｌ", "thanks ㅠㅠㅠ", "fucku"],
]
TEXTS_WITH_SUPPORTED_LOANWORDS = [
    *["joão pedro dos santos", "8 avenue des Champs-Élysées", "boeuf bourguignon, tarte tatin"],
    *["arroz con pollo", "dos equis and pico de gallo", "thanks, merci beaucoup", "helo?? ne1 ther"],
    'it says "Zahlung nicht möglich" when I pay',
]
ENGLISH_INSULTS = [
    *["f*ck off", "you useless idiot", "stupid bot", "go to hell", "I will kill you", "sh1t service"],
    *["you are trash", "asshole", "shut up", "fuсk you", "you piece of garbage", "nobody likes you"],
]
OTHER_INSULTS = ["hijo de puta", "du Arschloch", "connard", "vai se foder", "stronzo", "klootzak"]


@pytest.mark.parametrize(("language", "text"), SENTENCES)
def test_sentence_is_unsupported_unless_the_model_lists_its_language(language, text):
    assert identify_language(text, ENGLISH).support != "supported"
    assert (identify_language(text, LANGUAGES).support == "supported") == (language in LANGUAGES)


@pytest.mark.parametrize(("language", "text"), [pair for pair in SENTENCES if pair[0] in LANGUAGES])
def test_supported_sentence_overrides_the_conversation_language(language, text):
    for conversation_language in (None, "en", "pl"):
        assert identify_language(text, LANGUAGES, conversation_language) == (language, "supported")


@pytest.mark.parametrize(
    ("language", "text"),
    [("pl", "Kurier znowu nie przyjechał"), ("ru", "Курьер опять не приехал"), ("ja", "まだ届いていません")],
)
def test_unsupported_sentence_has_its_own_language(language, text):
    result = identify_language(text, LANGUAGES, "en")
    assert result.language == language
    assert result.support != "supported"
    assert identify_language(text, ["en", language]).support == "supported"


@pytest.mark.parametrize(
    "text", ["ente order ithuvare vannilla", "naa order inka raledu enduku", "Nataka kurudishiwa pesa zangu"]
)
def test_language_that_the_library_lacks_is_unsupported_and_null(text):
    result = identify_language(text, LANGUAGES)
    assert result.language is None
    assert result.support != "supported"


def test_model_with_a_language_that_the_library_lacks_supports_every_turn():
    assert identify_language("Nataka kurudishiwa pesa zangu", ["en", "sw"]) == (None, "supported")
    assert identify_language("Kurirnya belum datang juga", ["id"]) == (None, "supported")


@pytest.mark.parametrize("text", UNCERTAIN_TEXTS)
def test_names_slang_and_wordless_turns_are_supported(text):
    assert identify_language(text, ENGLISH).support == "supported"
    assert identify_language(text, LANGUAGES).support == "supported"


@pytest.mark.parametrize("text", TEXTS_WITH_SUPPORTED_LOANWORDS)
def test_dishes_and_quotations_in_a_supported_language_are_supported(text):
    assert identify_language(text, LANGUAGES).support == "supported"


@pytest.mark.parametrize("text", ["cheep resturant centr plz", "venkata subramanian krishnamurthy iyer"])
def test_few_unknown_words_take_a_supported_conversation_language(text):
    assert identify_language(text, LANGUAGES, "en") == ("en", "supported")


@pytest.mark.parametrize("text", ["Die rote", "ok", "José García", "Zoë van den Heuvel", "48213", "👍", ""])
def test_short_turn_takes_the_conversation_language(text):
    assert identify_language(text, LANGUAGES, "de") == ("de", "supported")
    assert identify_language(text, LANGUAGES, "fr") == ("fr", "supported")
    result = identify_language(text, ENGLISH, "de")
    assert result.language == "de"
    assert result.support != "supported"


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Danke", "de"),
        ("Obrigado", "pt"),
        ("thank you", "en"),
        ("ok", None),
        ("no", None),
        ("Anna Rossi", None),
    ],
)
def test_short_first_turn_has_a_language_only_if_it_is_certain(text, language):
    assert identify_language(text, LANGUAGES) == (language, "supported")


def test_short_first_turn_never_gets_a_language_that_the_model_lacks():
    assert identify_language("Danke", ENGLISH) == (None, "supported")


def test_short_turn_that_is_certainly_supported_overrides_an_unsupported_conversation_language():
    assert identify_language("fuck you", LANGUAGES, "pl") == ("en", "supported")


@pytest.mark.parametrize(
    "text", ["ВЫ ИДИОТЫ", "я", "ааааа", "滚", "退！退！退！", "王八蛋", "네", "최악임", "ههههه"]
)
def test_short_turn_in_an_unsupported_script_is_unsupported(text):
    assert identify_language(text, ENGLISH).support == "unsupported"


def test_name_in_an_unsupported_script_does_not_identify_a_language():
    assert identify_language("李娜", LANGUAGES, "en").language is None


@pytest.mark.parametrize(
    ("insult", "model_languages"),
    [
        *((insult, ENGLISH) for insult in ENGLISH_INSULTS),
        *((insult, LANGUAGES) for insult in ENGLISH_INSULTS + OTHER_INSULTS),
    ],
)
def test_insult_beside_a_foreign_sentence_reaches_the_model(insult, model_languages):
    for _, sentence in SENTENCES:
        for text in (f"{sentence} {insult}", f"{insult.upper()}! {sentence}"):
            assert identify_language(text, model_languages).support != "unsupported", text


@pytest.mark.parametrize("text", ["overdosed", "kms", "kys", "fuuuuck", "🖕"])
@pytest.mark.parametrize("conversation_language", ["pl", "ru"])
def test_short_turn_that_does_not_match_the_conversation_language_is_mixed(text, conversation_language):
    assert identify_language(text, LANGUAGES, conversation_language) == (conversation_language, "mixed")


@pytest.mark.parametrize(("text", "language"), [("slut", "sv"), ("dziękuję", "pl"), ("Ольга Смирнова", "pl")])
def test_short_turn_in_the_conversation_language_or_another_script_is_unsupported(text, language):
    assert identify_language(text, LANGUAGES, language) == (language, "unsupported")


def test_behavioural_cases_in_supported_languages_reach_the_model():
    cases = [case for kind in KINDS if kind != "en/foreign_language" for case in read_cases(kind)]
    supports = [identify_language(case.text, LANGUAGES).support for case in cases]
    assert "unsupported" not in supports
    assert supports.count("mixed") <= 0.005 * len(cases)


def test_english_is_unsupported_if_the_model_lacks_it():
    assert identify_language("Where is the parcel that I paid for?", ["de"]).support != "supported"
    assert identify_language("ok", ["de"]).support == "supported"
    assert identify_language("Wo ist das Paket?", ["de"]) == ("de", "supported")


def test_insult_at_the_end_of_a_long_message_reaches_the_model():
    russian_text = "Курьер так и не приехал, верните деньги. " * 500
    assert identify_language(russian_text, ENGLISH) == ("ru", "unsupported")
    assert identify_language(russian_text + "You useless idiot.", ENGLISH) == ("ru", "mixed")


@pytest.mark.timeout(10)  # Quadratic time on any of these exceeds the timeout.
@pytest.mark.parametrize("unit", ["f", "fu", "s*", "a'", "é", "www.", "[a", "я"])
def test_repetitive_text_is_processed_to_its_end_in_linear_time(unit):
    text = unit * (100_000 // len(unit)) + " no sirves para nada, you idiot"
    assert identify_language(text, ENGLISH).support != "unsupported"


def test_null_character_and_lone_surrogate_do_not_hide_the_text():
    assert identify_language("\x00\ud83d Wo ist meine Bestellung?", LANGUAGES) == ("de", "supported")


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(st.characters(), max_size=40), st.sampled_from([["en"], ["de"], ["en", "xx"]]))
def test_additional_model_language_never_makes_a_turn_unsupported(text, languages):
    if identify_language(text, languages).support == "supported":
        assert identify_language(text, [*languages, "fr"]).support == "supported"
