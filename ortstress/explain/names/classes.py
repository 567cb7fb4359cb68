"""Guesses names from C++'s run-time type information, which stripping leaves in place."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ortstress.explain.names.binary import Binary
from ortstress.explain.names.spelling import LAMBDA, demangled, last_part, shortened

_WORD = 8
# Each typeinfo object is of one of the ABI's classes, which says where its first base class is, if it has one.
_BASE_OFFSETS = {
    "_ZTVN10__cxxabiv117__class_type_infoE": None,
    "_ZTVN10__cxxabiv120__si_class_type_infoE": 16,
    "_ZTVN10__cxxabiv121__vmi_class_type_infoE": 24,
}
# A std::function's manager only copies and destroys. Anything longer that names a lambda is something else.
_LONGEST_MANAGER = 600
# Bytes of code between the loads of a std::function's manager and of its invoker.
_BESIDE = 100


class _Slot(NamedTuple):
    # The class whose vtable it is, then its bases.
    lineage: tuple[int, ...]
    number: int

    @property
    def method(self) -> tuple[int, int]:
        """Equal for a method and its overrides."""
        return self.lineage[-1], self.number


class Classes:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        # Both by the address of a typeinfo object.
        self._names: dict[int, str] = {}
        self._bases: dict[int, int] = {}
        for address, symbol in binary.imports.items():
            if symbol in _BASE_OFFSETS:
                mangled = binary.text_at(binary.pointers.get(address + _WORD, 0)).lstrip("*")
                self._names[address] = shortened(demangled(f"_ZTS{mangled}").removeprefix("typeinfo name for "))
                if offset := _BASE_OFFSETS[symbol]:
                    self._bases[address] = binary.pointers.get(address + offset, 0)

    def methods(self, known: Mapping[int, str]) -> dict[int, str]:
        """Virtual methods. A vtable has only the class: the rest comes from overrides with `known` names."""
        slots: dict[int, list[_Slot]] = defaultdict(list)
        for function, slot in self._slots():
            slots[function].append(slot)
        definers = {function: min(each, key=lambda slot: len(slot.lineage)) for function, each in slots.items()}
        votes: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        for function, slot in definers.items():
            if function in known:
                votes[slot.method][last_part(known[function])] += 1
        names = {}
        for function, slot in definers.items():
            owner = self._names[slot.lineage[0]]
            # The linker folds equal functions of unrelated classes into one, which then has no one name.
            if owner and all(owner in map(self._names.get, other.lineage) for other in slots[function]):
                method = _majority(votes[slot.method]) or last_part(known.get(function, ""))
                names[function] = f"{owner}::{method or f'{{virtual {slot.number}}}'}"
        return names

    def lambdas(self) -> dict[int, str]:
        """A std::function is a pair of functions: a manager, which names the lambda's type, and the lambda's body."""
        binary = self._binary
        managers = {
            function: self._names[target]
            for function, taken in binary.addresses_taken.items()
            for _, target in taken
            if LAMBDA in self._names.get(target, "") and binary.sizes[function] < _LONGEST_MANAGER
        }
        names: dict[int, str] = {}
        for taken in binary.addresses_taken.values():
            bodies = [(at, target) for at, target in taken if target in binary.sizes and target not in managers]
            for at, target in taken:
                if target in managers and bodies:
                    distance, body = min((abs(other - at), body) for other, body in bodies)
                    if distance < _BESIDE:
                        names.setdefault(body, managers[target])
        return names

    def _slots(self) -> Iterator[tuple[int, _Slot]]:
        pointers = self._binary.pointers
        for address, target in pointers.items():
            # A vtable has a plain number, then its typeinfo. A typeinfo object points at its bases in other ways.
            if target in self._names and address - _WORD not in pointers and address - 2 * _WORD not in self._names:
                lineage = [target]
                while self._bases.get(lineage[-1]) in self._names:
                    lineage.append(self._bases[lineage[-1]])
                for index, function in self._entries(address + _WORD):
                    yield function, _Slot(tuple(lineage), index)

    def _entries(self, first: int) -> Iterator[tuple[int, int]]:
        binary = self._binary
        for index, address in enumerate(range(first, len(binary.memory), _WORD)):
            if index and address in binary.referenced:
                return
            function = binary.pointers.get(address)
            if function in binary.sizes:
                yield index, function
            # An abstract class leaves its two destructors empty, and imports its pure methods.
            elif function is not None or (index >= 2 and address not in binary.imports):
                return


def _majority(votes: Counter[str]) -> str:
    return next((name for name, count in votes.items() if 2 * count > votes.total()), "")
