"""XML that a caller hands in, which may be of any size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from computevol.model import limits
from computevol.model.errors import InvalidRequest

_ADVICE = "pass a domain's XML, and the disk_xml of results that have no error"


class _Builder(ElementTree.TreeBuilder):
    depth = 0

    def start(self, tag: Any, attrs: Any, /) -> ElementTree.Element:
        self.depth += 1
        if self.depth > limits.XML_DEPTH:
            raise ElementTree.ParseError(f"over {limits.XML_DEPTH} deep")
        return super().start(tag, attrs)

    def end(self, tag: Any, /) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)

    def doctype(self, *_: object) -> None:
        raise ElementTree.ParseError("it has a DOCTYPE")


def parse(texts: Sequence[Any]) -> list[ElementTree.Element]:
    try:
        if sum(len(each or "") for each in texts) <= limits.XML:
            return [
                ElementTree.fromstring(
                    each or "", ElementTree.XMLParser(target=_Builder())
                )
                for each in texts
            ]
    except (ElementTree.ParseError, TypeError, ValueError) as error:
        raise InvalidRequest(f"not XML ({error}); {_ADVICE}") from None
    raise InvalidRequest(
        f"the XML has more than {limits.XML:,} characters; {_ADVICE}"
    )
