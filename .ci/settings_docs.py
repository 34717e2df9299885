"""Gives each field of `Settings` its option's help as a docstring, in the API reference."""

import griffe

from masklet.settings import OPTIONS


class OptionHelp(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        if attr.path == f"masklet.settings.Settings.{attr.name}" and attr.name in OPTIONS:
            attr.docstring = attr.docstring or griffe.Docstring(OPTIONS[attr.name].help or "", parent=attr)
