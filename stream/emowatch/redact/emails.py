"""Matches e-mail addresses, including obfuscated forms such as `ann[at]example[dot]com`."""

import re

AT_SIGNS = ("@", "＠", "%40", "[at]", "(at)")
_LETTER = r"\w\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e\u200b-\u200d"  # \w excludes combining marks
_DOMAIN_LABEL = rf"[{_LETTER}-]{{1,63}}+"
_LOCAL_PART_CHARACTER = rf"[{_LETTER}+%'’&-]"
EMAIL_PATTERN = re.compile(
    rf"""(?<!{_LOCAL_PART_CHARACTER})(?<!{_LOCAL_PART_CHARACTER}\.)['’&-]*+
    (?P<address>(?:
        (?:{_LOCAL_PART_CHARACTER}++(?:\.{_LOCAL_PART_CHARACTER}++)*+\.?|"[^"@\n]{{1,64}}")
        (?: [@＠](?:{_DOMAIN_LABEL}\.){{1,8}}[^\W\d_][{_LETTER}]{{1,62}}+(?:-[-\w]{{0,60}}\w)?
          | [ ]?(?:[@＠]|\[at\]|\(at\))[ ]?(?:{_DOMAIN_LABEL}(?:\.|[ ]?[(\[]dot[)\]][ ]?)){{1,4}}
            (?:com|net|org|edu|gov|uk|de|fr)\b
          | [ ]?[@＠][ ]?(?:gmail|hotmail|yahoo|outlook|icloud)\b(?:[ ]?[.,]?[ ]?com\b)?
        ))++)""",
    re.VERBOSE | re.IGNORECASE,
)
