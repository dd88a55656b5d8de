"""How headers and class names are compared."""

import re


def key(text: str) -> str:
    """`Luminal A`, `luminal-a` and `luminal_a` are one name. `ER+` and `ER-` stay two."""
    return re.sub(r"(?<=\w)[\s-]+(?=\w)", "_", text.strip()).casefold()
