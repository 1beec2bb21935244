"""Redaction of personal data in texts, slots and tags."""

import re
import subprocess
import sys

import phonenumbers
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import iban, luhn

from emowatch.redact import redact, redact_field

deterministic_settings = settings(derandomize=True, max_examples=100, deadline=None, database=None)

PHONES = [
    *["07700900123", "4155550132", "01223300085", "447700900123", "14155550132", "9876543210", "612345678"],
    *["+447700900123", "+44 (0)7700 900123", "(+44) 7700 900123", "0044 7700 900123", "011 44 20 7946 0958"],
    *["(415) 555-0132", "(415)555-0132", "415.555.0132", "415 555 0132", "1-800-555-0199", "555-0132"],
    *["415 - 555 - 0132", "+1 (415) 555-0132", "06 12 34 56 78", "06.12.34.56.78", "030/12345678"],
    *["(11) 91234-5678", "8 (495) 123-45-67", "98765 43210", "090-1234-5678", "0412 345 678", "9123 4567"],
    *[
        "07700\u00a0900123",
        "415\u2011555\u20110132",
        "06\u202f12\u202f34\u202f56\u202f78",
        "07700\u200b900123",
    ],
    *["０９０１２３４５６７８", "٠٥٠١٢٣٤٥٦٧", "0 7 7 0 0 9 0 0 1 2 3", "0812-3456-7890", "13800138000"],
]
CARDS = [
    *["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "4111.1111.1111.1111"],
    *["3782 822463 10005", "378282246310005", "3782 8224 6310 005", "3056 930902 5904", "2223003122003222"],
    *["4111\u00a01111\u00a01111\u00a01111", "4111 - 1111 - 1111 - 1111", "4111 1111 1111 1112"],
    *["41111111 11111111", "6011 0009 9013 9424", "4111\n1111\n1111\n1111"],
]
IBANS = [
    *["GB82WEST12345698765432", "GB82 WEST 1234 5698 7654 32", "gb82 west 1234 5698 7654 32"],
    *["de89370400440532013000", "DE89-3704-0044-0532-0130-00", "BE68 5390 0754 7034", "NO93 8601 1117 947"],
    *["FR14 2004 1010 0505 0001 3M02 606", "NL91ABNA0417164300", "DE88 3704 0044 0532 0130 00"],
]
EMAILS = [
    *["ann@example.com", "ann.lee+shop@mail.example.co.uk", "josé.garcía@exämple.de", "ANN@EXAMPLE.COM"],
    *["jose\u0301@example.com", "иван@пример.рф", "o'brien@example.ie", "07700900123@example.com"],
    *["ann @ example.com", "ann[at]example[dot]com", "ann@gmail", "ann@example.xn--p1ai"],
]
SENSITIVE_VALUES = [
    (value, placeholder)
    for values, placeholder in [
        (PHONES, "[phone]"),
        (CARDS, "[card]"),
        (IBANS, "[iban]"),
        (EMAILS, "[email]"),
    ]
    for value in values
]
NON_SENSITIVE_TEXTS = [
    *["order 1234567890", "order 4155550132", "Order no. 07700900123", "my order number is 4155550132"],
    *["#112-4455667-1234567", "112-4455667-1234567", "ref 7GAWK763", "ORD-4155550132", "#4155550132"],
    *["orders 4155550132 and 4155550133", "I called about order 4155550132", "phone order 4155550132"],
    *["1Z999AA10123456784", "RR123456785GB", "9400 1000 0000 0000 0000 00", "9400111899223197428490"],
    *["tracking number 4477 0090 0123", "the reference number is 75625428", "invoice 2027-000123"],
    *["1,299.00", "£1 250 000", "1.250.000,00 €", "12 500 000", "$4155550.13", "between 500-1000"],
    *["12:30", "09:15 - 17:45", "0900-1700", "9.30-10.45", "02/01/2027", "02.01.2027", "2027-01-02"],
    *["2027-01-02T08:00:00.123456+01:00", "2027-01-02 08:00:00", "1798876800", "1798876800000", "20270102"],
    *["I called on 02-01-2027 at 10.30", "call me 02/01/27 14:00", "2019-2024", "02/01/2027-09/01/2027"],
    *["CB2 1AB", "94103-1234", "postcode 100-0001", "TR1234 10.10 pounds", "1435 163rd Avenue"],
    *["550e8400-e29b-41d4-a716-446655440000", "12345678-1234-1234-1234-123456789012", "10.0.19045.3803"],
    *["v2.14.1", "120.0.6099.109", "192.168.100.200", "52.205337, 0.121817", "1 2 3 4 5 6 7 8 9 10"],
    *[
        "meet @ 5.30",
        "@support help",
        "2@3.50",
        "f@ck this",
        "ISBN 978-0-306-40615-7",
        "seats 12, 13, 14, 15",
    ],
    *["my phone cost 1299.00", "my phone order is 75625428", "card ending 1111, expiry 12/27"],
    *["I called twice about 75625428", "my phone broke, see 1234567890", "my card was charged 1 250 000"],
    *["Your order number:\n4155550132", "order number should be 4155550132", "sizes 38 40 42 44 46"],
    *["the order I placed is 75625428", "call between 0930 1130"],
]


@pytest.mark.parametrize(("value", "placeholder"), SENSITIVE_VALUES)
def test_sensitive_value_is_replaced_and_surrounding_text_is_preserved(value, placeholder):
    for template in [
        "{}",
        "It is {}.",
        "use {} and be quick",
        "({})",
        "'{}', thanks",
        "at 12:30 {} on 02/01/2027",
    ]:
        assert redact(template.format(value)) == template.format(placeholder)


@pytest.mark.parametrize("text", NON_SENSITIVE_TEXTS)
def test_order_ids_prices_times_and_codes_are_preserved(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4111 1111 1111 1111 12/27 123", "[card] 12/27 123"),
        ("4111 1111 1111 1111 1227 123", "[card] 1227 123"),
        ("4111 1111 1111 1111 12 27 123", "[card] 12 27 123"),
        ("4111111111111111/12/27/123", "[card]/12/27/123"),
        ("4111-1111-1111-1111exp12/27", "[card]exp12/27"),
        ("3782 822463 10005 1234", "[card] 1234"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "[card] [card]"),
        ("order 88213 4111 1111 1111 1111", "order 88213 [card]"),
        ("refund to account 4111111111111111", "refund to account [card]"),
        ("my card is 1234 5678 9012 3456", "my card is [card]"),
        ("1234 5678 9012 3456 exp 12/27", "[card] exp 12/27"),
        ("IBAN DE89 3704 0044 0532 0130 0 is mine", "IBAN [iban] is mine"),
        ("be68 5390 0754 7034 from now", "[iban] from now"),
        ("07700 900123 07700 900124", "[phone] [phone]"),
        ("07700900123/07700900124", "[phone]/[phone]"),
        ("07700900123,07700900124", "[phone],[phone]"),
        ("+44 7700 900123 +44 7700 900124", "[phone] [phone]"),
        ("+44 7700 900123 2 people", "[phone] 2 people"),
        ("07700900123 4pm", "[phone] 4pm"),
        ("415-555-0132x12", "[phone]x12"),
        ("call me on07700900123thanks", "call me on[phone]thanks"),
        ("ring o7700900123", "ring o[phone]"),
        ("my number is 20123456", "my number is [phone]"),
        ("call me on 20123456", "call me on [phone]"),
        ("20123456 is my number", "[phone] is my number"),
        ("Contact # 07700900123", "Contact # [phone]"),
        ("phone and postcode are 07700900123 and CB2 1AB", "phone and postcode are [phone] and CB2 1AB"),
        ("1223300085 is the phone", "[phone] is the phone"),
        ("07700900123i think", "[phone]i think"),
        ("my # 4155550132", "my # [phone]"),
        ("caller ID 4155550132", "caller ID [phone]"),
        ("area code 415 555 0132", "area code [phone]"),
        ("just in case 07700900123", "just in case [phone]"),
        ("about my booking (415) 555-0132", "about my booking [phone]"),
        ("the phone number on my order is 4155550132", "the phone number on my order is [phone]"),
        ("the number on the account is 4155550132", "the number on the account is [phone]"),
        ("order 1234567890, call 4155550132", "order 1234567890, call [phone]"),
        ("order 88213 07700900123", "order 88213 [phone]"),
        ("order 88213, 07700900123", "order 88213, [phone]"),
        ("order 4155550132, 07700900123", "order 4155550132, [phone]"),
        ("Where is my order\n07700900123 is the best line", "Where is my order\n[phone] is the best line"),
        ("https://wa.me/447700900123", "https://wa.me/[phone]"),
        ("https://example.com/?to=ann%40example.com", "https://example.com/?to=[email]"),
        ("电话13800138000谢谢", "电话[phone]谢谢"),
        ("ann@example.com,bob@example.org", "[email],[email]"),
        ("this is useless...ann@example.com", "this is useless...[email]"),
    ],
)
def test_context_determines_value_boundaries_and_type(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("order_id", "4155550132", "4155550132"),
        ("trackingNumber", "447700900123", "447700900123"),
        ("phone_order_id", "4155550132", "4155550132"),
        ("amount", "612345678", "612345678"),
        ("phone", "5550132", "[phone]"),
        ("phone", "4155550132.0", "[phone]"),
        ("customerPhoneNumber", "1223300085", "[phone]"),
        ("taxi-phone", "20123456", "[phone]"),
        ("phone2", "5550132", "[phone]"),
        ("phone_at_home", "5550132", "[phone]"),
        ("customerphone", "5550132", "[phone]"),
        ("caller_id", "4155550132", "[phone]"),
        ("whatsapp_id", "447700900123", "[phone]"),
        ("card_number", "1234567890123456", "[card]"),
        ("note", "4155550132", "[phone]"),
        ("user_id", "+14155550132", "[phone]"),
        ("user_id", "ann@example.com", "[email]"),
        ("order_id", "4111111111111111", "[card]"),
        ("order_note", "leave it with Ann, 07700900123", "leave it with Ann, [phone]"),
        ("delivery_time", "after 5, 07700900123", "after 5, [phone]"),
        ("booking_details", "07700900123", "[phone]"),
    ],
)
def test_field_name_determines_value_type(name, value, expected):
    assert redact_field(name, value) == expected


def test_phone_numbers_of_every_region_are_redacted_in_national_and_international_format():
    number_formats = phonenumbers.PhoneNumberFormat
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        for number_type in (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE):
            number = phonenumbers.example_number_for_type(region, number_type)
            if not number or len(str(number.national_number)) < 7:
                continue
            for number_format, template in [
                (number_formats.E164, "{}"),
                (number_formats.INTERNATIONAL, "{}"),
                (number_formats.NATIONAL, "call {} now"),
            ]:
                text = template.format(phonenumbers.format_number(number, number_format))
                assert redact(text) == template.format("[phone]"), text


def generate_digits(count):
    return st.text("0123456789", min_size=count, max_size=count)


def format_in_groups_of_four(value, separator):
    return separator.join(value[start : start + 4] for start in range(0, len(value), 4))


@deterministic_settings
@given(
    st.sampled_from(["40", "49", "51", "55", "22", "35", "60", "62"]),
    generate_digits(13),
    st.sampled_from(["", " ", "-", "\u00a0"]),
    st.sampled_from(["", " 12/27", " 123", " 01/2029 999", ", cvv 123"]),
)
def test_valid_card_is_redacted_regardless_of_suffix(issuer, body, separator, suffix):
    card = format_in_groups_of_four(issuer + body + luhn.calc_check_digit(issuer + body), separator)
    redacted = redact(f"it is {card}{suffix}")
    # With its security code, a card can also be a valid 19-digit card number.
    assert redacted == f"it is [card]{suffix}" or (suffix == " 123" and redacted == "it is [card]")


@deterministic_settings
@given(st.sampled_from([("DE", 18), ("ES", 20), ("PL", 24), ("BE", 12)]), st.data(), st.booleans())
def test_valid_iban_is_redacted_and_next_word_is_preserved(layout, data, use_lowercase):
    country, length = layout
    body = data.draw(generate_digits(length))
    value = format_in_groups_of_four(country + iban.calc_check_digits(f"{country}00{body}") + body, " ")
    assert redact(f"to {value.lower() if use_lowercase else value} then stop") == "to [iban] then stop"


@deterministic_settings
@given(
    st.sampled_from(SENSITIVE_VALUES), st.sampled_from(NON_SENSITIVE_TEXTS), st.sampled_from(SENSITIVE_VALUES)
)
def test_values_in_one_message_are_redacted_independently(first_value, non_sensitive_text, last_value):
    text = f"Use {first_value[0]}. Also {non_sensitive_text}. Try {last_value[0]}"
    assert redact(text) == f"Use {first_value[1]}. Also {non_sensitive_text}. Try {last_value[1]}"


@deterministic_settings
@given(
    st.lists(
        st.sampled_from([*PHONES, *CARDS, *IBANS, *EMAILS, *NON_SENSITIVE_TEXTS, *" +-.,(@0"])
        | st.text(max_size=3),
        max_size=6,
    ).map("".join)
)
def test_redaction_is_idempotent(text):
    redacted = redact(text)
    assert redact(redacted) == redacted


@pytest.mark.timeout(20)  # A quadratic algorithm would take minutes on these inputs.
@pytest.mark.parametrize(
    "unit", ["1", "1 ", "1-", "a", "a.", "a@", "(1)", "+1", "de89 ", "Aa", " ", "é", "a@b.co+"]
)
def test_pathological_input_is_fully_redacted_within_timeout(unit):
    text = "@ 123456 " + unit * (100_000 // len(unit))
    assert redact(f"{text}; call 07700900123").endswith("; call [phone]")


@pytest.mark.parametrize("unit", ["ann@example.com+", "+447700900123", "DE89370400440532013000"])
def test_concatenated_values_do_not_leak(unit):
    redacted = redact(unit * 300)
    assert "@" not in redacted
    assert not re.search(r"\d{6}", redacted)
    assert redact(redacted) == redacted


def test_text_without_candidates_imports_no_validation_library():
    script = (
        "import sys; from emowatch.redact import redact; redact('Two at 12:30, £40');"
        "sys.exit('phonenumbers' in sys.modules or 'stdnum' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
