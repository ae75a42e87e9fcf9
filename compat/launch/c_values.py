"""Reads numbers and lists as llama.cpp's C++ does. Each raises ValueError where that would throw."""

import re
from collections.abc import Iterator
from itertools import count, takewhile

_INTEGER = re.compile(r"\s*[-+]?[0-9]{1,400}")
_HEXADECIMAL = re.compile(r"\s*[-+]?0x[0-9a-f]{1,16}", re.IGNORECASE)
_REAL = re.compile(r"\s*[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|nan)", re.IGNORECASE)
_CSV_FIELD = re.compile(r'(?:"(?P<quoted>(?:[^"]|"")*)"?)?(?P<rest>[^,]*)')
_RANGE = re.compile(r"(?P<first>-?[0-9]+)(?:-(?P<last>[0-9]+)(?:(?P<operator>[+*])(?P<step>[0-9]+))?)?")
_SMALLEST_FLOAT = 1.17549435e-38
_LARGEST_FLOAT = 3.40282347e38


class ConversionError(ValueError):
    """A text is no number of the wanted type. Its message is the start of the C++ library's."""


def stoi(text: str) -> int:
    """Read the 32-bit integer with which a text starts, so that 2k is 2. Mirrors `std::stoi`."""
    number = _leading_integer(text)
    if number is None or not -(1 << 31) <= number < 1 << 31:
        raise ConversionError("stoi")
    return number


def stoul(text: str) -> int:
    """Read the 64-bit integer with which a text starts. Mirrors `std::stoul`, which also takes a minus."""
    number = _leading_integer(text)
    if number is None or abs(number) >= 1 << 64:
        raise ConversionError("stoul")
    return number


def _leading_integer(text: str) -> int | None:
    digits = _INTEGER.match(text)
    if not digits:
        return None
    return int(digits.group())


def stof(text: str) -> float:
    """Read the number with which a text starts. Mirrors `std::stof`."""
    hexadecimal = _HEXADECIMAL.match(text)
    if hexadecimal:
        return float.fromhex(hexadecimal.group())
    digits = _REAL.match(text)
    if not digits:
        raise ConversionError("stof")
    number = float(digits.group())
    is_named = digits.group().lower().endswith(("inf", "nan"))
    if number and not is_named and not _SMALLEST_FLOAT <= abs(number) <= _LARGEST_FLOAT:
        raise ConversionError("stof")
    return number


def atol(text: str) -> int:
    """Read the integer with which a text starts, or 0. Mirrors `std::atol`, which never fails."""
    return _leading_integer(text) or 0


def atof(text: str) -> float:
    """Read the number with which a text starts, or 0. Mirrors `std::atof`, which never fails."""
    digits = _REAL.match(text)
    if not digits:
        return 0.0
    return float(digits.group())


def int_range(text: str) -> Iterator[int]:
    """Read N, first-last, first-last+step or first-last*factor. Mirrors llama-bench's `parse_int_range`."""
    match = _RANGE.fullmatch(text)
    if not match:
        raise ValueError(text)
    first = stoi(match["first"])
    last = stoi(match["last"] or match["first"])
    step = stoi(match["step"] or "1")
    multiplies = match["operator"] == "*"
    second = first * step if multiplies else first + step
    if second <= first <= last:  # it would never end
        raise ValueError(text)
    numbers = (first * step**power for power in count()) if multiplies else count(first, step)
    return takewhile(lambda number: number <= last, numbers)


def split(text: str, separator: str | None) -> list[str]:
    """Split a value into items. `separator` is as in FlagFacts; with None the value is one item."""
    if separator is None:
        return [text]
    if separator == "csv":
        return csv_row(text)
    if len(separator) == 1:
        return text.split(separator)
    items = re.split(f"[{re.escape(separator)}]+", text)
    if len(items) > 1 and not items[-1]:  # `std::sregex_token_iterator` gives no empty last item
        items.pop()
    return items


def csv_row(text: str) -> list[str]:
    """Split a text at the commas that are not within double quotes. Mirrors `parse_csv_row`."""
    fields = []
    position = 0
    while field := _CSV_FIELD.match(text, position):
        fields.append((field["quoted"] or "").replace('""', '"') + field["rest"])
        if field.end() == len(text):
            break
        position = field.end() + 1
    return fields


def csv_field(text: str) -> str:
    """Quote a text if need be, so that `csv_row` takes it for one field."""
    if "," not in text and '"' not in text:
        return text
    return '"' + text.replace('"', '""') + '"'
