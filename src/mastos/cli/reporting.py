"""The command that writes a model up."""

import mastos
from mastos.cli.arguments import Name, OutFolder


def report(name: Name, out: OutFolder) -> None:
    """Write tables, figures, methods and a TRIPOD+AI checklist, for a paper or a governance board."""
    print(mastos.write_report(name, out))
