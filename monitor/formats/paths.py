"""A folder can name its user, so text that gets passed around keeps only the names of files."""

import re

# From the start of an absolute, home or dotted path to its last separator. A folder's name may hold spaces.
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:~[\w.-]*|[A-Za-z]:|\.\.?)?[/\\]+(?:(?:(?![:.,;] )[^/\\])+[/\\]+)*(?=\S)""")


def without_folders(text: str) -> str:
    return _FOLDERS.sub("", text)
