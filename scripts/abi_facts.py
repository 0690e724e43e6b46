"""Reads a library's binary interface: its exports, and what the compiler makes of its headers."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from elftools.dwarf.die import DIE
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

Facts = dict[str, str]  # such as {"field troupe_error.message": "at 8, const char *"}

# A struct may gain fields at its end, unless the comment above it says that it is fixed.
FIXED = re.compile(r"\bFixed\b(?:(?!\*/).)*\*/\s*typedef struct (\w+) \{", re.DOTALL)
PROBE = "probe_"
DECLARED = re.compile(r'^[^#\n]*visibility\("default"\)\)\)[^;(]*?(\w+)\s*\(', re.MULTILINE)
CONSTANT = re.compile(r"^#define (TROUPE_\w+) (\S.*)$", re.MULTILINE)
NOT_CONSTANTS = re.compile(r"TROUPE_API|.*VERSION.*")


class AbiError(Exception):
    pass


def exports_read(library: Path) -> set[str]:
    with library.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            raise AbiError(f"{library} is not a shared library")
        return {
            symbol.name
            for symbol in table.iter_symbols()
            if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["bind"] != "STB_LOCAL"
        }


def compiler_run(source: str, *flags: str | Path) -> str:
    command = [os.environ.get("CC", "cc"), "-std=c11", "-xc", "-", *flags]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        raise AbiError(f"the headers do not compile:\n{done.stderr}")
    return done.stdout


def name_of(entry: DIE) -> str:
    name = entry.attributes.get("DW_AT_name")
    return str(name.value.decode()) if name else ""


def number_of(entry: DIE, attribute: str) -> int:
    return int(entry.attributes[f"DW_AT_{attribute}"].value)


def type_of(entry: DIE) -> str:
    """Spells an entry's type. Typedefs keep their names, and ours have facts of their own."""
    if "DW_AT_type" not in entry.attributes:
        return "void"
    target = entry.get_DIE_from_attribute("DW_AT_type")
    inner = "" if name_of(target) else type_of(target)
    match target.tag:
        case "DW_TAG_pointer_type":
            return f"{inner}*" if inner.endswith("*") else f"{inner} *"
        case "DW_TAG_const_type":
            return f"{inner}const" if inner.endswith("*") else f"const {inner}"
        case "DW_TAG_subroutine_type":
            return f"{inner} ({', '.join(map(type_of, target.iter_children()))})"
        case "DW_TAG_array_type":
            bounds = (number_of(each, "upper_bound") + 1 for each in target.iter_children())
            return inner + "".join(f"[{bound}]" for bound in bounds)
    if not name_of(target):
        raise AbiError(f"{name_of(entry)} has a type without a name. Give its type a tag")
    return name_of(target)


def struct_facts(struct: DIE, fixed: list[str]) -> Iterator[tuple[str, str]]:
    name = name_of(struct)
    growth = "" if name in fixed else " or more"
    yield f"struct {name}", f"{number_of(struct, 'byte_size')} bytes{growth}"
    for field in struct.iter_children():
        if "DW_AT_bit_size" in field.attributes or struct.tag == "DW_TAG_union_type":
            raise AbiError(f"{name} is a union or has a bit field, which bindings handle badly")
        offset = number_of(field, "data_member_location")
        yield f"field {name}.{name_of(field)}", f"at {offset}, {type_of(field)}"


def entry_facts(entry: DIE, fixed: list[str]) -> Iterator[tuple[str, str]]:
    name = name_of(entry)
    if name.startswith(PROBE):
        yield f"function {name.removeprefix(PROBE)}", type_of(entry).removesuffix(" *")
    elif entry.tag == "DW_TAG_enumeration_type":
        for value in entry.iter_children():
            if name_of(value).startswith("TROUPE_"):
                yield f"enum {name}.{name_of(value)}", str(number_of(value, "const_value"))
    elif not name.startswith("troupe_"):
        return
    elif entry.tag == "DW_TAG_typedef":
        if type_of(entry) != name:
            yield f"typedef {name}", type_of(entry)
    elif entry.has_children:
        yield from struct_facts(entry, fixed)


def facts_read(include: Path, library: Path) -> Facts:
    headers = sorted(include.rglob("*.h"))
    fixed = [name for path in headers for name in FIXED.findall(path.read_text())]
    source = "".join(f'#include "{path.resolve()}"\n' for path in headers)
    expanded = compiler_run(source, "-I", include, "-E", "-dD", "-P")
    declared, exported = set(DECLARED.findall(expanded)), exports_read(library)
    if declared != exported:
        raise AbiError(
            "\n".join(
                [f"{name} is declared, but not exported" for name in sorted(declared - exported)]
                + [f"{name} is exported, but not declared" for name in sorted(exported - declared)]
            )
        )
    facts = {
        f"constant {name}": value.strip()
        for name, value in CONSTANT.findall(expanded)
        if not NOT_CONSTANTS.fullmatch(name)
    }

    # A pointer to each function puts its type into the debugging information.
    source += "".join(f"__typeof__({name}) *{PROBE}{name};\n" for name in sorted(declared))
    with tempfile.NamedTemporaryFile(suffix=".o") as probe:
        flags = ["-g", "-fno-eliminate-unused-debug-types", "-c", "-o", probe.name]
        compiler_run(source, "-I", include, *flags)
        with open(probe.name, "rb") as file:
            for unit in ELFFile(file).get_dwarf_info().iter_CUs():
                for entry in unit.get_top_DIE().iter_children():
                    facts.update(entry_facts(entry, fixed))
    return facts
