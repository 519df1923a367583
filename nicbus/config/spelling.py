"""Guesses which key was meant."""

import difflib
import re

import msgspec

from nicbus.config.fields import fields_of, walk
from nicbus.config.forms import either
from nicbus.config.model import Config


def advise(key: str, section: type[msgspec.Struct]) -> str:
    """The remedy for a key that `section` does not have."""
    fields = fields_of(section)
    word = re.sub(r"[\s_-]", "", key[:64].lower())
    by_lower_case = {name.lower(): name for name in fields}
    by_synonym = {synonym: name for name, field in fields.items() for synonym in field.synonyms}
    if meant := by_synonym.get(word) or by_lower_case.get(word):
        return f"unknown key, did you mean {meant}?"
    if homes := [path for path, _ in walk(Config) if path.rpartition(".")[2].lower() == word]:
        return f"unknown key here, did you mean {either(homes)}?"
    if near := difflib.get_close_matches(word, by_lower_case, n=1, cutoff=0.6):
        return f"unknown key, did you mean {by_lower_case[near[0]]}?"
    return f"unknown key, use {either(fields)}"
