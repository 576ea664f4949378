"""Text that any terminal can show, and that a label in a file cannot take over."""

import re
import sys
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SPELLED = str.maketrans(
    {"ξ": "xi", "θ": "theta", "φ": "phi", "π": "pi", "χ": "chi", "∞": "inf", "±": "+/-"}
    | {"−": "-", "–": "-", "—": "-", "─": "-", "…": "...", "→": "->", "×": "x", "·": "*"}
    | {"≤": "<=", "≥": ">=", "≈": "~", "²": "^2", "₁": "1", "₂": "2", "’": "'"}
)


def say(text: str, stream: TextIO | None = None) -> None:
    """Print `text`, spelling out what the stream's encoding lacks."""
    stream = stream or sys.stdout
    text = _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(_SPELLED).encode(encoding, "backslashreplace").decode(encoding)
    print(text, file=stream)


def emit(data: str) -> None:
    """Write a file's contents, which stay exact and in UTF-8 unless a person is watching."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        say(data.removesuffix("\n"))
        return
    # An unbuffered pipe may take only part of what it is given.
    rest = memoryview(data.encode())
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]
