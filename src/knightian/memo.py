"""Work that is kept with the object that it is about, by modules that the object does not know."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Memo:
    """A table for each `Slot`. It is empty again once it has been pickled."""

    def __init__(self) -> None:
        self.tables: dict[Slot[Any, Any], dict[Any, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


class Slot(Generic[Key, Value]):
    """One kind of work. Only the module that makes a slot reads or writes it."""

    def table(self, memo: Memo) -> dict[Key, Value]:
        return memo.tables.setdefault(self, {})

    def made(self, memo: Memo, key: Key, make: Callable[[], Value]) -> Value:
        if key not in (table := self.table(memo)):
            table[key] = make()
        return table[key]

    def latest(self, memo: Memo, key: Key, make: Callable[[], Value]) -> Value:
        """The same, for work that is too large to keep for more than one key."""
        if key not in (table := self.table(memo)):
            table = memo.tables[self] = {key: make()}
        return table[key]

    def share(self, source: Memo, other: Memo) -> None:
        other.tables[self] = self.table(source)
