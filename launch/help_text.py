"""What `--help` and `--helpfull` print."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tffair.settings import Option

Sections = Mapping[str, Sequence[str]]  # Flags' names, under their headings.

_WRAPPER = textwrap.TextWrapper(100, initial_indent="  ", subsequent_indent=" " * 6, break_on_hyphens=False)
_OTHER = "Other flags"
# A setting stands under the heading of the first of these packages that declares it.
_HEADINGS = {
    "tffair.data.synthetic": "Synthetic faces",
    "tffair.data": "Reading and dividing the data",
    "tffair.images": "Finding and checking faces",
    "tffair.inference": "Opening the model",
    "tffair.runtime": "Opening the model",
    "tffair.audit": "What the audit measures",
    "tffair.debiasing": "The remedy and its thresholds",
    "tffair.gallery": "Searching and storing the gallery",
    "tffair.models": "The network",
    "tffair.training.pipeline": "Augmentation",
    "tffair.training": "The run and its optimiser",
}


class Help(NamedTuple):
    """What a `command` is `about`, an `example`, and the flags that most people need, in `sections`."""

    command: str
    about: str
    example: str
    sections: Sections

    def short(self, texts: Mapping[str, str], of_methods: Sections) -> str:
        """If the user has named methods that have flags, it lists those in place of the usual ones."""
        sections = of_methods or self.sections
        others = len(texts) - len({flag for flags in sections.values() for flag in flags})
        footer = [f"tffair {self.command} --helpfull lists {others} more."] if others else []
        if of_methods:
            footer.insert(0, "Without --method, --help lists the usual flags, such as --data.")
        return self._page(*_listed(sections, texts), *footer)

    def full(self, texts: Mapping[str, str], options: Mapping[str, Option], of_methods: Sections) -> str:
        placed = {flag for flags in (*self.sections.values(), *of_methods.values()) for flag in flags}
        rest: dict[str, list[str]] = {heading: [] for heading in (*_HEADINGS.values(), _OTHER)}
        for flag in texts:
            if flag not in placed:
                rest[_heading_of(options.get(flag))].append(flag)
        listed = [block for each in (self.sections, rest, of_methods) for block in _listed(each, texts)]
        return self._page(*listed, "--flagfile=FILE reads one flag from each line of a file.")

    def _page(self, *blocks: str) -> str:
        name = f"tffair {self.command}"
        return "\n\n".join([f"{name}: {self.about}", f"Example:\n  {name} {self.example}", *blocks])


def _heading_of(option: Option | None) -> str:
    module = "" if option is None else option.owner.__module__
    return next((heading for package, heading in _HEADINGS.items() if module.startswith(package)), _OTHER)


def _listed(sections: Sections, texts: Mapping[str, str]) -> list[str]:
    return [
        "\n".join([f"{heading}:", *(_WRAPPER.fill(f"--{flag}: {texts[flag]}") for flag in flags)])
        for heading, flags in sections.items()
        if flags
    ]
