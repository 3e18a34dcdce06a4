"""What the three XML formats share."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring


def add_values(parent: Element, **values: object) -> None:
    """Add a child for each value, which becomes its text."""
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)


def to_document(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE {root.tag}>\n{tostring(root, "unicode")}\n'
