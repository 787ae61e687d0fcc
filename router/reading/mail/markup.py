"""Converts HTML mail to plain text, and marks quotations with ">" as a mail program would."""

import re
from collections.abc import Mapping
from html import unescape
from itertools import islice

from lxml import etree

_MAX_DEPTH = 500
_CHUNK = 1000
_MANY_TAGS = 6
_BLOCKS = frozenset(["div", "tr", "li", "dt", "dd", "ul", "ol", "pre", "section", "center"])
_PARAGRAPHS = frozenset(["p", "table", "blockquote", "hr", "h1", "h2", "h3", "h4", "h5", "h6"])
_HIDDEN = frozenset(["style", "script", "title", "xml"])
_SIGNATURE_CLASSES = ("gmail_signature", "moz-signature")

# Tags are listed by name because <ann@example.com> and "x <y and y> z" are not markup.
_LAYOUT = re.compile(
    r"</(?:html|body|div|p|table|li|blockquote)>|<br ?/?>|<(?:html|body|p)>|<(?:html|body|div|p) [\w:-]{1,20}=",
    re.IGNORECASE,
)
_INLINE = re.compile(
    r"</(?:a|b|i|u|em|strong|span|font|pre|h[1-6]|style|script)>|<img [\w-]{1,20}=", re.IGNORECASE
)
_TAG = re.compile(r"<[a-zA-Z/!?]")
_LONG_NUMBER = re.compile(r"&#\d{100,}+;?")
"""Python refuses to convert a number of thousands of digits."""

_SHOWING = (
    "html|body|div|p|br|hr|span|font|center|blockquote|pre|code|table|tbody|thead|tr|td|th|ul|ol|li|dl|dt|dd|h[1-6]"
    "|a|b|i|u|s|em|strong|small|sub|sup|img|section|article|figure|wbr|o:p"
)
_KNOWN_TAG = rf"/?(?:{_SHOWING})(?:\s++[\w:-]++\s*+=[^<>]*+|\s*+/?)>"
# An export may have put the subject above it.
_DOCUMENT = re.compile(
    rf"[\s\ufeff]*+(?:[^<\n]{{1,300}}+\n\s*+)?<(?:{_KNOWN_TAG}|!doctype|!--|\?xml|(?:html|head|meta|style)\b)",
    re.I,
)
_END_TAG = re.compile(
    rf"</(?:{_SHOWING})>|<br ?/?>|<(?:html|body|p|div|img)\s++[\w:-]++=|<(?:html|body|p)>", re.I
)
# People who write about a tag put it between spaces or quotation marks.
_TAG_IN_USE = re.compile(rf"(?<![ \t\"'`(“‘])<{_KNOWN_TAG}|<{_KNOWN_TAG}(?![ \t\"'`),.?!”’])", re.I)
_NO_KNOWN_TAG = re.compile(rf"<(?!{_KNOWN_TAG})", re.I)
_NO_TAG = re.compile(r"<(?=[\w.+'-]{1,64}+@|https?://|mailto:)")
_HIDES_THE_REST = ("style", "script", "title", "xml", "textarea", "xmp", "plaintext", "iframe", "noembed")


def is_html(text: str) -> bool:
    return "<" in text and bool(_LAYOUT.search(text) or _INLINE.search(text))


def is_document(text: str) -> bool:
    """Whether a program wrote the text as HTML: it begins with a tag, and that tag is not its topic."""
    if "<" not in text or not (start := _DOCUMENT.match(text)):
        return False
    whole = text.rstrip().endswith(">") or start[0].lower().endswith(("<html>", "<html", "<!doctype"))
    return len(list(islice(_END_TAG.finditer(text), _MANY_TAGS))) >= (1 if whole else _MANY_TAGS)


def plain_text(text: str) -> str:
    """The words of a text that may be HTML, hold a few tags, or only speak of tags. No stray "<" costs a word."""
    if is_document(text):
        html, lower = _NO_TAG.sub("&lt;", text), text.lower()
        for tag in _HIDES_THE_REST:
            if lower.rfind(f"<{tag}") > lower.rfind(f"</{tag}"):
                html = re.sub(f"(?i)<(?={tag})", "&lt;", html)
        if html.rfind("<!--") > html.rfind("-->"):
            html = html.replace("<!--", "&lt;!--")
        return html_to_text(html)
    if "<" not in text or not (is_html(text) and (_TAG_IN_USE.search(text) or text.count("<br") > 2)):
        return text
    # Where tags end the lines, the text's own line breaks mean nothing.
    lines = text.strip().split("\n")
    laid_out = 2 * sum(line.rstrip().endswith(">") for line in lines) >= len(lines)
    return html_to_text(_NO_KNOWN_TAG.sub("&lt;", text), keeps_breaks=not laid_out)


def html_to_text(html: str, *, keeps_breaks: bool = False) -> str:
    # What stands before the first tag is plain text, such as a subject that an export put there.
    start = tag.start() if (tag := _TAG.search(html)) else len(html)
    # If there are no layout tags, the text's own line breaks are kept.
    reader = _Reader(keeps_breaks=keeps_breaks or not _LAYOUT.search(html))
    reader.add(unescape(_LONG_NUMBER.sub("", html[:start])), plain=True)
    while start < len(html):
        start = _parse(html, start, reader)
    reader.close()
    return "\n".join(reader.lines)


def _parse(html: str, start: int, reader: "_Reader") -> int:
    """Parses until tags nest too deeply, and returns where it stopped, so that a new parser can go on.

    Each end tag costs a search of the open tags, so unbounded nesting would take quadratic time. The standard
    library's parser is not used because it takes quadratic time on broken attributes.
    """
    parser = etree.HTMLParser(target=reader, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type]
    parser.feed(b"<body><span>")
    reader.depth = 0
    while start < len(html) and reader.depth < _MAX_DEPTH:
        end = found if (found := html.find("<", start + _CHUNK)) >= 0 else len(html)
        parser.feed(html[start:end].encode(errors="replace"))
        start = end
    parser.close()
    return start


class _Reader:
    """Receives the events of lxml's parser, so that no tree is built."""

    def __init__(self, *, keeps_breaks: bool) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self._pieces: list[str] = []
        self._keeps_breaks = keeps_breaks
        self._open = dict.fromkeys(["blockquote", "pre", *_HIDDEN], 0)
        self._text: list[str] = []
        # The parser hands over each stray "<" by itself, which a method in Python would make slow.
        self.data = self._text.append

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._take_text()
        if tag == "br":
            self._end_line(always=True)
        self._boundary(tag, 1)
        if "class" in attributes and attributes["class"] in _SIGNATURE_CLASSES:
            self._end_line()
            self._pieces.append("--")
            self._end_line()

    def end(self, tag: str) -> None:
        self._take_text()
        self._boundary(tag, -1)

    def close(self) -> None:
        self._take_text()
        self._end_line()

    def _take_text(self) -> None:
        if self._text and not any(map(self._open.get, _HIDDEN)):
            self.add("".join(self._text), plain=self._keeps_breaks or bool(self._open["pre"]))
        self._text.clear()

    def add(self, text: str, *, plain: bool) -> None:
        first, *others = text.split("\n") if plain else [text]
        self._pieces.append(first)
        for line in others:
            self._end_line(always=True)
            self._pieces.append(line)

    def _boundary(self, tag: str, change: int) -> None:
        self.depth += change
        if tag in ("td", "th"):
            self._pieces.append(" ")
        elif tag in _BLOCKS:
            self._end_line()
        elif tag in _PARAGRAPHS:
            self._end_line()
            self.lines.append("")
        if tag in self._open:
            self._open[tag] = max(self._open[tag] + change, 0)

    def _end_line(self, *, always: bool = False) -> None:
        line = " ".join("".join(self._pieces).split())
        self._pieces.clear()
        if line or always:
            self.lines.append(f"> {line}" if self._open["blockquote"] else line)
