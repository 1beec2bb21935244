"""Compiles and evaluates the JMESPath expressions in a source's configuration."""

from contextlib import suppress

import jmespath
from jmespath.exceptions import ArityError, JMESPathError, JMESPathTypeError, UnknownFunctionError

from emowatch.errors import InvalidRecordError


class Expression:
    """A compiled JMESPath expression whose errors never include record content."""

    def __init__(self, text: str) -> None:
        """Compile `text`. Raise `ValueError` for a syntax error or an invalid function call."""
        self.text = text
        try:
            self._compiled = jmespath.compile(text)
        except JMESPathError:
            raise ValueError(
                f'{text} is not a JMESPath expression: write a name with spaces as "Ticket No",'
                " and a constant as 'billing'"
            ) from None
        # JMESPath resolves functions at call time, so evaluate once to detect a misspelt name early.
        with suppress(JMESPathTypeError):
            try:
                self._compiled.search({})
            except (ArityError, UnknownFunctionError) as error:
                raise ValueError(f"{text}: {error}") from None

    def evaluate(self, record: object) -> object:
        """Return the result of the expression for `record`. Raise `InvalidRecordError` if it fails."""
        try:
            return self._compiled.search(record)
        except JMESPathTypeError as error:
            if error.current_value is None:  # A missing argument evaluates to null, as a missing path does.
                return None
            # The library's message includes the value, which may be customer text.
            raise InvalidRecordError(
                f"{self.text} fails: {error.function_name}() does not accept this type"
            ) from None
        except JMESPathError as error:  # an unknown function, or too few arguments
            raise InvalidRecordError(f"{self.text} fails: {error}") from None
        except (TypeError, ValueError, OverflowError):
            raise InvalidRecordError(f"{self.text} fails on this record's values") from None

    def is_true_for(self, record: object) -> bool:
        """Return whether the result for `record` is true by JMESPath's rules, in which zero is true."""
        value = self.evaluate(record)
        return value is not False and value not in (None, "", [], {})
