"""XML as a stream of elements. No entity is expanded, and nothing is fetched."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from xml.sax import ContentHandler, SAXParseException

from timeloom.formats.base.errors import DamagedError, TimeloomError
from timeloom.formats.base.text import LONGEST_LINE, decoded, encoding_of
from timeloom.formats.foreign.reading.limits import check_depth
from timeloom.formats.foreign.reading.notices import CUT_SHORT, HEADING_LINES
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.model import Notice

if TYPE_CHECKING:
    from timeloom.formats.build.builder import Builder

FORBIDDEN_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

REPLACED = Notice("xml_characters", "Characters that XML does not allow were replaced: {count}.")
MALFORMED = Notice(
    "malformed_xml", "The XML is malformed at line {count}. All that came before was read.", missing=True
)
TRAILING_TEXT = Notice("trailing_text", "Text after the end of the XML was left out.")
TRAILING_XML = Notice(
    "trailing_xml",
    "More XML follows the end of the document, as when several processes write to one file. It was left out.",
    missing=True,
)

_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<([A-Za-z_][\w.:-]*)", re.DOTALL)
_MARKUP = re.compile(r"</[A-Za-z]|/>")
_CHUNK = 1 << 18  # Characters.


@dataclass(slots=True, eq=False)
class Element:
    """`text` is what follows its last child, without outer blanks. It is set when the element closes."""

    tag: str
    attributes: dict[str, str]
    parent: "Element | None"
    text: str = ""

    def get(self, name: str, default: str = "") -> str:
        return self.attributes.get(name, default)

    @property
    def inside(self) -> str:
        """The tag of its parent."""
        return self.parent.tag if self.parent else ""


def _start(text: str, root: str) -> int | None:
    """Where the document begins, below any log lines; or None if `root` is not its first element."""
    found = re.search(rf"^[ \t]*(<\?xml\s|<!DOCTYPE\s|<{root}[\s>])", text, re.MULTILINE)
    if not found:
        return None
    first = next((tag[1] for tag in _TAG.finditer(text, found.start(1)) if tag[1]), None)
    return found.start(1) if first == root else None


def has_root(source: Source, root: str) -> bool:
    return _start(decoded(source.head), root) is not None


class _Collector(ContentHandler):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self.events: list[tuple[bool, Element]] = []
        self.begun = self.ended = False
        self._source = source
        self._open: list[Element] = []
        self._text: list[str] = []

    def startElement(self, name: str, attrs: Any) -> None:
        element = Element(name, dict(attrs.items()), self._open[-1] if self._open else None)
        self._open.append(element)
        check_depth(self._source, len(self._open))
        self._text.clear()
        self.begun = True
        self.events.append((True, element))

    def characters(self, content: str) -> None:
        self._text.append(content)

    def endElement(self, name: str) -> None:
        element = self._open.pop()
        element.text = "".join(self._text).strip()
        self._text.clear()
        self.ended = not self._open
        self.events.append((False, element))


def _chunks(source: Source, builder: "Builder", root: str) -> Iterator[str]:
    """The bytes say what the encoding is. A declaration is often wrong, so it is taken out."""
    head = decoded(source.head)
    start = _start(head, root) or 0
    builder.note(HEADING_LINES, sum(bool(line.strip()) for line in head[:start].split("\n")))
    if declaration := re.compile(r"<\?xml\s[^>]*>").match(head, start):
        start = declaration.end()
    with io.TextIOWrapper(source.open(), *encoding_of(source.head)) as text:
        yield "\n" * text.read(start).count("\n")  # So that the parser's line numbers are the file's.
        while chunk := text.read(_CHUNK):
            chunk, replaced = FORBIDDEN_CHARACTERS.subn("\ufffd", chunk)
            builder.note(REPLACED, replaced)
            yield chunk


def elements(source: Source, builder: "Builder", root: str) -> Iterator[tuple[bool, Element]]:
    """(True, element) as each opens and (False, element) as it closes. After a cut, some never close."""
    from defusedxml import EntitiesForbidden
    from defusedxml.expatreader import DefusedExpatParser

    # A DOCTYPE may name an outside DTD. SAX passes over it, as external entities are off by default.
    parser, collector = DefusedExpatParser(forbid_external=False), _Collector(source)
    parser.setContentHandler(collector)
    chunks, pending = _chunks(source, builder, root), 0
    for chunk in chunks:
        try:
            parser.feed(chunk)
        except EntitiesForbidden:
            raise TimeloomError(
                f"{source.path} declares XML entities, which are never expanded. Remove them."
            ) from None
        except SAXParseException as error:
            line = error.getLineNumber() or 1
            if not collector.begun:
                raise DamagedError(
                    f"{source.path} is not well-formed XML at line {line} ({error.getMessage()}). "
                    "Write it again with the tool that made it."
                ) from None
            if collector.ended:
                rest = re.split(rf"</{root}\s*>", chunk, maxsplit=1)[-1]
                more = _MARKUP.search(rest) or any(map(_MARKUP.search, chunks))
                builder.note(TRAILING_XML if more else TRAILING_TEXT)
            else:
                builder.note(MALFORMED, line)
            yield from collector.events
            return
        pending = 0 if collector.events else pending + len(chunk)
        if pending > LONGEST_LINE:
            raise TimeloomError(
                f"{source.path} has a tag or a text of over {LONGEST_LINE:,} characters, which is the limit."
            )
        yield from collector.events
        collector.events.clear()
    try:
        parser.close()  # Newer versions of expat hold back the last tags until now.
    except SAXParseException:
        builder.note(TRAILING_TEXT if collector.ended else CUT_SHORT)
    yield from collector.events
