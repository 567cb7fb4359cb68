"""A shared library as it lies in memory: where its functions are, and what its code and data point at."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from elftools.elf.segments import NoteSegment
from numpy.typing import NDArray

Addresses = NDArray[np.int64]

_RELOCATION = np.dtype([("address", "<i8"), ("kind", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_R_X86_64_RELATIVE = 8
# Version 1, with a 32-bit count and 32-bit entries relative to the header: what every linker writes.
_UNWIND_HEADER = b"\x01\x1b\x03\x3b"
_LEA = 0x8D
_MOV = 0x8B
_JUMP = 0xE9
_TWO_BYTE_OPCODE = 0x0F
_CONDITIONAL_JUMP = 0x80
# Into either half of a vector register. To store a pair of pointers, compilers load them from data like this.
_VECTOR_LOADS = (0x7E, 0x16)
_LONGEST_TEXT = 4096


def build_id(path: Path) -> str:
    """Empty if the linker wrote none."""
    with path.open("rb") as file:
        segments = (each for each in ELFFile(file).iter_segments() if isinstance(each, NoteSegment))
        notes = (note for segment in segments for note in segment.iter_notes())
        return next((str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"), "")


class Binary:
    """Addresses are relative to the load base."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            elf = ELFFile(file)
            self.is_x86_64 = elf["e_machine"] == "EM_X86_64"
            self._sections = {s.name: range(s["sh_addr"], s["sh_addr"] + s["sh_size"]) for s in elf.iter_sections()}
            segments = list(elf.iter_segments("PT_LOAD"))
            # A spare word at the end lets any address be read as one.
            self.memory = np.zeros(max(each["p_vaddr"] + each["p_filesz"] for each in segments) + 8, np.uint8)
            for segment in segments:
                file.seek(segment["p_offset"])
                file.readinto(self.memory[segment["p_vaddr"] :][: segment["p_filesz"]].data)
        self.code = self._section(".text")
        self._constants = self._section(".rodata")
        self.starts, self._unwind_entries = self._unwind_table()
        self.ends = self.starts + self._words_at(self._unwind_entries + 12)

    def start_of(self, address: int) -> int | None:
        """Of the function, or of the cold part of one, that holds the address."""
        index = int(np.searchsorted(self.starts, address, "right")) - 1
        return int(self.starts[index]) if index >= 0 and address < self.ends[index] else None

    @functools.cached_property
    def sizes(self) -> dict[int, int]:
        return dict(zip(self.starts.tolist(), (self.ends - self.starts).tolist(), strict=True))

    def text_at(self, address: int) -> str:
        if address not in self._constants:
            return ""
        return self.memory[address : address + _LONGEST_TEXT].tobytes().partition(b"\0")[0].decode("latin-1")

    @functools.cached_property
    def pointers(self) -> dict[int, int]:
        """Data words that point into this library."""
        local = self._relocations[self._relocations["kind"] == _R_X86_64_RELATIVE]
        return dict(zip(local["address"].tolist(), local["addend"].tolist(), strict=True))

    @functools.cached_property
    def imports(self) -> dict[int, str]:
        """Data words that point at a dynamic symbol."""
        linked = self._relocations[self._relocations["symbol"] != 0]
        with self._path.open("rb") as file:
            tables = cast(Iterator[SymbolTableSection], ELFFile(file).iter_sections("SHT_DYNSYM"))
            names = [symbol.name for table in tables for symbol in table.iter_symbols()]
        return {int(row["address"]): names[row["symbol"]] for row in linked}

    @functools.cached_property
    def owners(self) -> dict[int, int]:
        """For each cold part that the compiler moved out of a function, that function."""
        cold = self._cold_parts()
        code = self.memory[self.code.start : self.code.stop]
        conditional = np.flatnonzero((code[:-1] == _TWO_BYTE_OPCODE) & (code[1:] & 0xF0 == _CONDITIONAL_JUMP)) + 2
        operands = np.concatenate([conditional, np.flatnonzero(code == _JUMP) + 1]) + self.code.start
        sources, targets = self._starts_of(operands), self._starts_of(self._targets(operands))
        entering = np.isin(targets, cold) & ~np.isin(sources, cold)
        votes: dict[int, Counter[int]] = defaultdict(Counter)
        for source, target in zip(sources[entering].tolist(), targets[entering].tolist(), strict=True):
            votes[target][source] += 1
        return {part: sources.most_common(1)[0][0] for part, sources in votes.items()}

    @functools.cached_property
    def addresses_taken(self) -> dict[int, list[tuple[int, int]]]:
        """By function, cold parts included: each instruction that takes an address, and that address."""
        operands = np.sort(np.concatenate([self._relative_operands(op) for op in (_LEA, *_VECTOR_LOADS)]))
        is_load = self.memory[operands - 2] != _LEA
        taken = defaultdict(list)
        columns = (self._starts_of(operands), operands, self._targets(operands), is_load)
        for start, operand, target, loads in zip(*(column.tolist() for column in columns), strict=True):
            if not loads or target in self.pointers:
                taken[self.owners.get(start, start)].append((operand, self.pointers[target] if loads else target))
        return dict(taken)

    @functools.cached_property
    def referenced(self) -> set[int]:
        """Every address that code or data points at, and so where some object begins."""
        from_code = np.concatenate([self._targets(self._relative_operands(op)) for op in (_LEA, _MOV, *_VECTOR_LOADS)])
        return {*from_code.tolist(), *self.pointers.values()}

    def _section(self, name: str) -> range:
        return self._sections.get(name, range(0))

    @functools.cached_property
    def _relocations(self) -> NDArray[np.void]:
        section = self._section(".rela.dyn")
        return self.memory[section.start : section.stop].view(_RELOCATION)

    def _words_at(self, addresses: Addresses) -> Addresses:
        words: Addresses = self.memory[addresses[:, None] + np.arange(4)].view("<i4")[:, 0].astype(np.int64)
        return words

    def _unwind_table(self) -> tuple[Addresses, Addresses]:
        """Stripping leaves the table that exceptions unwind by. It has each function's start, in order."""
        header = self._section(".eh_frame_hdr").start
        if self.memory[header : header + 4].tobytes() != _UNWIND_HEADER:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        (count,) = self._words_at(np.array([header + 8]))
        fields = header + self._words_at(header + 12 + 4 * np.arange(2 * count))
        return fields[0::2].copy(), fields[1::2].copy()

    def _cold_parts(self) -> Addresses:
        """A function's rules first advance past an instruction. A cold part's describe a frame at once."""
        augmentation_length = self.memory[self._unwind_entries + 16]
        rule = self.memory[self._unwind_entries + 17 + augmentation_length]
        advances: NDArray[np.bool_] = (rule <= 4) | (rule & 0xC0 == 0x40)
        return self.starts[~advances]

    def _relative_operands(self, opcode: int) -> Addresses:
        """Matching bytes is far faster than decoding, and a chance match rarely points at anything."""
        code = self.memory[self.code.start : self.code.stop]
        return np.flatnonzero((code[:-1] == opcode) & (code[1:] & 0xC7 == 0x05)) + self.code.start + 2

    def _targets(self, operands: Addresses) -> Addresses:
        return operands + 4 + self._words_at(operands)

    def _starts_of(self, addresses: Addresses) -> Addresses:
        return self.starts[np.searchsorted(self.starts, addresses, "right") - 1]
