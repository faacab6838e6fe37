"""A field's XPath, written with local names, and its translation for documents with namespaces."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from lxml import etree

_NAME = r"[^\W\d][\w.\-]*"
_TOKEN = re.compile(rf"""'[^']*'|"[^"]*"|\d+\.?\d*|\.\d+|{_NAME}(?::{_NAME})?|::|//|\.\.|[!<>]=|\S""")
_UPWARD_AXES = {"ancestor", "ancestor-or-self", "following", "preceding"}


class _Token(NamedTuple):
    text: str
    role: Literal["element", "attribute", "axis", "function", "operator", "other"]


class FieldPath:
    def __init__(self, text: str) -> None:
        """Raises ValueError, with the remedy, for a path that cannot work."""
        self.text = text
        self._tokens = list(_tokenise(text))
        names = [token.text for token in self._tokens if token.role in ("element", "attribute")]
        if prefixed := next((name for name in names if ":" in name and not name.startswith("xml:")), None):
            raise ValueError(f"{text!r} has the prefix in {prefixed!r}. Paths use local names: leave it out")
        try:
            self.selects_nodes = isinstance(etree.XPath(text)(etree.Element("probe")), list)
            for token, following in zip(self._tokens, self._tokens[2:], strict=False):
                if token.role == "function":
                    _check_function(token.text, has_arguments=following.text != ")")
        except etree.XPathError as error:
            raise ValueError(f"{text!r} is not XPath 1.0: {error}") from None
        if self._leaves_element():
            raise ValueError(
                f"{text!r} leaves its element. Start at the element itself, as in 'Id' or './/Id', "
                "and read what lies around it through a Group"
            )

    def for_namespace(self, prefix: str | None) -> str:
        """The path for a document whose elements all have `prefix` and whose attributes have none.

        None gives the slower path that suits any document.
        """
        words = []
        for text, role in self._tokens:
            if role not in ("element", "attribute") or text == "*" or ":" in text:
                words.append(text)
            elif prefix is None:
                words.append(f"*[local-name()='{text}']")
            elif role == "element":
                words.append(prefix + text)
            else:
                words.append(text)
        # libxml2 has a fast way for plain paths, which spaces would turn off.
        spaced = (f" {w} " if t.role == "operator" else w for w, t in zip(words, self._tokens, strict=True))
        return "".join(spaced)

    @property
    def names(self) -> set[str]:
        """The element names that the path mentions; '*' if it may look at any."""
        names = {token.text for token in self._tokens if token.role == "element"}
        bare = not names and not any(token.role == "attribute" for token in self._tokens)
        asks_about_itself = self._tokens[0].text in ("name", "local-name", "namespace-uri")
        if (bare and not asks_about_itself) or _Token("node", "function") in self._tokens:
            names.add("*")
        if self.searches and not names:
            names.add("*")
        return names

    @property
    def value_names(self) -> set[str]:
        """The names whose whole content the path may read."""
        following = [*self._tokens[1:], _Token("", "other")]
        pairs = zip(self._tokens, following, strict=True)
        return {token.text for token, after in pairs if token.role == "element" and after.text != "/"}

    @property
    def searches(self) -> bool:
        return any(t.text == "//" or (t.role == "axis" and "descendant" in t.text) for t in self._tokens)

    def _leaves_element(self) -> bool:
        depth, bases, previous = 0, [0], _Token("(", "other")
        for token in self._tokens:
            if previous.role == "operator" or previous.text in ("(", "[", ","):
                if token.text in ("/", "//"):
                    return True
                depth = bases[-1]
            if token.text == "[":
                bases.append(depth)
            elif token.text == "]":
                depth = bases.pop()
            elif token.text == "..":
                depth -= 1
            elif token.role == "axis":
                axis = token.text
                if axis in _UPWARD_AXES or (axis.endswith("-sibling") and depth == 0):
                    return True
                depth += {"parent": -1, "self": 0}.get(axis, not axis.endswith("-sibling"))
            elif token.role in ("element", "attribute") and previous.text != "::":
                depth += 1
            if depth < 0:
                return True
            previous = token
        return False


def _check_function(name: str, *, has_arguments: bool) -> None:
    """Predicates are not evaluated on an empty probe, so an unknown function in one would pass."""
    try:
        etree.XPath(f"{name}({'.' if has_arguments else ''})")(etree.Element("probe"))
    except etree.XPathError as error:
        if "Unregistered" in str(error):
            raise etree.XPathError(f"there is no function {name}()") from None


def _tokenise(text: str) -> Iterator[_Token]:
    """Tells names from operators by the rules of XPath 1.0, section 3.7."""
    words = _TOKEN.findall(text)
    operand_next, attribute_next = True, False
    for word, following in zip(words, [*words[1:], ""], strict=False):
        is_name = word == "*" or re.match(_NAME, word)
        if word in ("|", "+", "-", "=", "!=", "<", "<=", ">", ">=") or (is_name and not operand_next):
            token = _Token(word, "operator")
        elif not is_name:
            token = _Token(word, "other")
        elif following in ("(", "::"):
            token = _Token(word, "function" if following == "(" else "axis")
        else:
            token = _Token(word, "attribute" if attribute_next else "element")
        operand_next = token.role == "operator" or word in ("@", "::", "(", "[", ",", "/", "//")
        attribute_next = word == "@" or token == ("attribute", "axis") or (attribute_next and word == "::")
        yield token
