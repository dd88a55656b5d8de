"""Which sign-offs count."""

import math

from mastos.view.journal import Event, Journal, Reviewer


def first_sight(journal: Journal) -> dict[str, int]:
    """By each reviewer's handle, the event with which they first had the model's output in view."""
    return {event.by.handle: event.number for event in reversed(journal.find("kind", ["saw"]))}


def has_seen_the_model(journal: Journal, reviewer: Reviewer) -> bool:
    return reviewer.handle in first_sight(journal)


def sign_offs(journal: Journal) -> tuple[list[Event], list[Event]]:
    """Those that count, and the unaided ones that do not: the list of cases had shown their reviewer every score."""
    saw, signs = first_sight(journal), journal.find("kind", ["sign"])
    void = [sign for sign in signs if not sign.by.aided and sign.number > saw.get(sign.by.handle, math.inf)]
    numbers = {sign.number for sign in void}
    return [sign for sign in signs if sign.number not in numbers], void


def stream_of(sign: Event) -> str:
    """A later sign-off replaces an earlier one of the same stream."""
    return "" if sign.by.aided else sign.by.handle
